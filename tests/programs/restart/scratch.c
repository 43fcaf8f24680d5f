// What a job keeps in /dev/shm: a mapped file, a log, a FIFO, and a folder with a file that is not open.
// It removes them at its end, so a later restart finds them missing, as on another node.
#include "stage.h"

int main(void) {
    char folder[] = "/dev/shm/probe-test-XXXXXX";
    CHECK(mkdtemp(folder));
    int place = open(folder, O_DIRECTORY), segment = openat(place, "segment", O_RDWR | O_CREAT, 0600);
    int log = openat(place, "log", O_WRONLY | O_CREAT, 0640);
    CHECK(ftruncate(segment, PAGE) == 0 && mkfifoat(place, "fifo", 0600) == 0 && mkdirat(place, "notes", 0750) == 0);
    char *memory = map(PAGE, MAP_SHARED, segment);
    int fifo = openat(place, "fifo", O_RDWR), note = openat(place, "notes/closed", O_WRONLY | O_CREAT, 0600);
    strcpy(memory, "kept"), put(log, "one"), put(fifo, "queued"), put(note, "noted"), close(note), close(segment);
    CHECK(symlinkat("notes/closed", place, "link") == 0);

    be_restarted();

    struct stat status;
    CHECK(!strcmp(memory, "kept") && reads(openat(place, "link", O_RDONLY), "noted"));
    strcpy(memory, "live"), put(log, "two"), put(openat(place, "fifo", O_WRONLY), "!");
    CHECK(reads(openat(place, "segment", O_RDONLY), "live") && reads(openat(place, "log", O_RDONLY), "onetwo"));
    CHECK(reads(fifo, "queued!") && fstatat(place, "notes", &status, 0) == 0 && (status.st_mode & 0777) == 0750);
    const char *names[] = {"segment", "log", "fifo", "link", "notes/closed"};
    for (size_t i = 0; i < COUNT(names); i++) CHECK(unlinkat(place, names[i], 0) == 0);
    CHECK(unlinkat(place, "notes", AT_REMOVEDIR) == 0 && rmdir(folder) == 0);
    return pass();
}
