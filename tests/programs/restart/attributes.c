// Ids, working directory, umask, limits, name, arguments, and no capabilities gained.
#include "stage.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct before[2], after[2];
    struct rlimit limit = {77, 99};
    char folder[4096], text[4096], path[64];
    pid_t pid = getpid(), parent = getppid();
    uid_t user = getuid();
    umask(027);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0 && prctl(PR_SET_NAME, "odd) \xff") == 0);
    CHECK(getcwd(folder, sizeof folder) && syscall(SYS_capget, &header, before) == 0);
    int own_name = open("/proc/self/comm", O_RDONLY);
    CHECK(reads(own_name, "odd"));

    be_restarted();

    CHECK(getpid() == pid && getppid() == parent && getuid() == user && umask(0) == 027);
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 77 && limit.rlim_max == 99);
    CHECK(getcwd(text, sizeof text) && !strcmp(text, folder));
    CHECK(syscall(SYS_capget, &header, after) == 0 && !memcmp(before, after, sizeof after));
    CHECK(lseek(own_name, 0, SEEK_SET) == 0 && reads(own_name, "odd) \xff\n"));
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    CHECK(argc == 1 && read(open(path, O_RDONLY), text, sizeof text) > 0 && !strcmp(text, argv[0]));
    ssize_t length = readlink("/proc/self/exe", text, sizeof text);
    CHECK(length > 10 && !memcmp(text + length - 10, "attributes", 10));
    return pass();
}
