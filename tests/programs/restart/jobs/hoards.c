// Holds MEBIBYTES of memory in the way that its first argument names, and checks it at the end.
//   forked   ten children share it
//   shared   it is a shared mapping
//   churned  once the file `churn` appears, it rewrites it all and takes as much again
#include "../stage.h"

int main(int argc, char **argv) {
    size_t count = atol(argv[2]) * MIB / 8, children = 0;
    uint64_t *words = (void *)map(count * 8, strcmp(argv[1], "shared") ? MAP_PRIVATE : MAP_SHARED, -1), seed = 1;
    for (size_t i = 0; i < count; i++) words[i] = mix(seed, i);
    while (!strcmp(argv[1], "forked") && children < 10 && fork() != 0) children++;
    int is_parent = strcmp(argv[1], "forked") || children == 10;
    if (is_parent) announce();
    if (!strcmp(argv[1], "churned")) {
        while (access("churn", F_OK) != 0) usleep(1000);
        for (size_t i = (seed++, 0); i < count; i++) words[i] = mix(seed, i);
        for (size_t i = 0; i < count * 8; i += MIB) memset(map(MIB, MAP_PRIVATE, -1), 1, MIB), usleep(1000);
        CHECK(unlink("churn") == 0);
    }
    await_go();
    for (size_t i = 0; i < count; i++) CHECK(words[i] == mix(seed, i));
    for (int status; is_parent && wait(&status) > 0;) CHECK(status == 0);
    return is_parent ? pass() : 0;
}
