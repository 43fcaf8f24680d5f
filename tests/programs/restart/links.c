// Files that are open or mapped under a name that is gone, while another name remains.
#include "stage.h"

int main(void) {
    CHECK(mkdir("kept", 0700) == 0);
    int output = open("first", O_WRONLY | O_CREAT, 0600), made = open("made", O_RDWR | O_CREAT, 0600);
    put(output, "before");
    CHECK(link("first", "kept/second") == 0 && unlink("first") == 0);
    // A named semaphore is made in this way.
    CHECK(ftruncate(made, PAGE) == 0);
    char *by_old_name = map(PAGE, MAP_SHARED, made);
    CHECK(link("made", "named") == 0 && unlink("made") == 0 && close(made) == 0);

    be_restarted();

    put(output, " after");
    CHECK(reads(open("kept/second", O_RDONLY), "before after") && by_old_name[0] == 0);
    strcpy(map(PAGE, MAP_SHARED, open("named", O_RDWR)), "one file");
    CHECK(!strcmp(by_old_name, "one file"));
    return pass();
}
