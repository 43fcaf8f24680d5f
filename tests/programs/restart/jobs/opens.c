// It and two children each open COUNT small files of their own, and read them at the end.
#include "../stage.h"

int main(int argc, char **argv) {
    int count = atoi(argv[1]), files[count], opened[2], number = 0;
    char name[32];
    CHECK(pipe(opened) == 0);
    while (number < 2 && fork() != 0) number++;
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "input-%d-%d", number, i);
        int made = creat(name, 0600);
        put(made, name), close(made);
        CHECK((files[i] = open(name, O_RDONLY)) >= 0);
    }
    if (number < 2) put(opened[1], "x");
    if (number == 2 && reads(opened[0], "x") && reads(opened[0], "x")) announce();
    await_go();
    for (int i = 0; i < count; i++) CHECK(snprintf(name, sizeof name, "input-%d-%d", number, i) && reads(files[i], name));
    for (int status; wait(&status) > 0;) CHECK(status == 0);
    return number == 2 ? pass() : 0;
}
