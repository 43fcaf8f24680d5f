// A filter of its own, and a write that a stop would cut short.
// refusal: it runs under a seccomp filter
#include "../stage.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static int ends[2];
static char bytes[MIB];

static void *write_all(void *unused) {
    CHECK(write(ends[1], bytes, sizeof bytes) == sizeof bytes);
    return NULL;
}

int main(void) {
    pthread_t writer;
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    CHECK(pipe(ends) == 0 && pthread_create(&writer, NULL, write_all, NULL) == 0);
    be_restarted();
    for (size_t left = sizeof bytes; left > 0;) left -= read(ends[0], bytes, left);
    CHECK(pthread_join(writer, NULL) == 0);
    return pass();
}
