// A queue with messages of two priorities, open twice.
// isolated: its first run is killed, and would leave it behind
// flags: -lrt
#include "stage.h"

#include <mqueue.h>

static int gives(mqd_t queue, const char *text, unsigned priority) {
    char got[32] = "";
    unsigned its;
    return mq_receive(queue, got, sizeof got, &its) > 0 && !strcmp(got, text) && its == priority;
}

int main(void) {
    mqd_t writer = mq_open("/probe-test", O_WRONLY | O_CREAT, 0600, &(struct mq_attr){0, 4, 32});
    mqd_t reader = mq_open("/probe-test", O_RDONLY | O_NONBLOCK);
    CHECK(mq_send(writer, "low", 3, 1) == 0 && mq_send(writer, "high", 4, 9) == 0);

    be_restarted();

    CHECK(mq_send(mq_open("/probe-test", O_WRONLY), "new", 3, 0) == 0);
    CHECK(gives(reader, "high", 9) && gives(reader, "low", 1) && gives(reader, "new", 0) && !gives(reader, "", 0));
    return pass();
}
