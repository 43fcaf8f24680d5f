// Guard pages fault, in a mapping with other pages and in one without.
#include "stage.h"

#include <sys/resource.h>

#define GUARD_INSTALL 102

static volatile char *place;
static void touch(void) { *place = 1; }

int main(void) {
    char *used = map_apart(3 * PAGE), *bare = map_apart(PAGE);
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
    memset(used, 7, 3 * PAGE);
    if (madvise(used + PAGE, PAGE, GUARD_INSTALL) != 0) return lacks("guard pages");
    CHECK(madvise(bare, PAGE, GUARD_INSTALL) == 0);

    be_restarted();

    CHECK(used[0] == 7 && used[2 * PAGE] == 7);
    CHECK((place = used + PAGE, WTERMSIG(in_child(touch))) == SIGSEGV);
    CHECK((place = bare, WTERMSIG(in_child(touch))) == SIGSEGV);
    return pass();
}
