// A terminal that controls a session, with output, a whole line and a begun one queued in it.
#include "stage.h"

#include <sys/ioctl.h>
#include <termios.h>

static void use(const char *name, int done) {
    struct termios modes;
    struct winsize size;
    int terminal = (setsid(), open(name, O_RDWR));
    pid_t job = fork();
    if (job == 0) {
        await_go();
        put(open("/dev/tty", O_WRONLY), "child");
        _exit(0);
    }
    CHECK(tcgetattr(terminal, &modes) == 0 && setpgid(job, job) == 0);
    modes.c_lflag &= ~ECHO;
    put(terminal, "out\n");
    CHECK(tcsetattr(terminal, TCSANOW, &modes) == 0 && tcsetpgrp(terminal, job) == 0);
    put(done, "x");
    await_go();
    CHECK(tcgetpgrp(terminal) == job && !strcmp(ttyname(terminal), name) && status_of(job) == 0);
    CHECK(tcgetattr(terminal, &modes) == 0 && !(modes.c_lflag & ECHO) && ioctl(terminal, TIOCGWINSZ, &size) == 0);
    signal(SIGTTOU, SIG_IGN);
    CHECK(size.ws_col == 99 && tcsetpgrp(terminal, getpid()) == 0 && reads(terminal, "line\n") && reads(terminal, "begun, ended\n"));
    _exit(0);
}

int main(void) {
    int ends[2], unused = posix_openpt(O_RDWR | O_NOCTTY), master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(unlockpt(master) == 0 && pipe(ends) == 0 && ioctl(master, TIOCSWINSZ, &(struct winsize){10, 99}) == 0);
    pid_t user = fork();
    if (user == 0) use(strdup(ptsname(master)), ends[1]);
    CHECK(reads(ends[0], "x"));
    put(master, "line\nbegun");

    be_restarted();

    put(master, ", ended\n");
    CHECK(reads(master, "out\r\n") && reads(master, "child") && status_of(user) == 0);
    CHECK(open(ptsname(unused), O_RDWR | O_NOCTTY) == -1 && errno == EIO);
    return pass();
}
