// Memory that is locked now, on fault or in future, and memory that is sealed.
#include "stage.h"

#define MSEAL 462

int main(void) {
    char *locked = map_apart(4 * PAGE), *on_fault = map_apart(4 * PAGE), *sealed = map_apart(PAGE);
    CHECK(mlock(locked, 4 * PAGE) == 0 && mlock2(on_fault, 4 * PAGE, MLOCK_ONFAULT) == 0);
    int is_sealed = syscall(MSEAL, sealed, PAGE, 0) == 0;
    CHECK(mlockall(MCL_FUTURE) == 0);

    be_restarted();

    CHECK(strstr(detail_of(locked, "VmFlags:"), " lo") && atoi(detail_of(locked, "Rss:")) == 16);
    CHECK(strstr(detail_of(on_fault, "VmFlags:"), " lo") && atoi(detail_of(on_fault, "Rss:")) == 0);
    CHECK(!strstr(detail_of(sealed, "VmFlags:"), " lo") && (munmap(sealed, PAGE) != 0) == is_sealed);
    CHECK(atoi(detail_of(map_apart(PAGE), "Locked:")) == 4);
    return pass();
}
