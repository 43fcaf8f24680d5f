// Fills memory with noise. For each file step1, step2… that appears, it changes a hundredth of the pages,
// discards one, and removes the file. At the end it prints a checksum of all.
#include "../stage.h"

#define PAGES 6400

int main(void) {
    uint64_t *words = (void *)map(PAGES * PAGE, MAP_PRIVATE, -1), sum = 0;
    for (size_t i = 0; i < PAGES * PAGE / 8; i++) words[i] = mix(mix(1, i), i);
    announce();
    for (int step = 1; access("go", F_OK) != 0; usleep(2000)) {
        char name[16];
        snprintf(name, sizeof name, "step%d", step);
        if (access(name, F_OK) != 0) continue;
        for (size_t page = step; page < PAGES; page += 100) words[page * PAGE / 8 + 7] += step;
        volatile uint64_t *discarded = words + (50 + step) * PAGE / 8;
        CHECK(madvise((void *)discarded, PAGE, MADV_DONTNEED) == 0 && *discarded == 0 && unlink(name) == 0);
        step++;
    }
    for (size_t i = 0; i < PAGES * PAGE / 8; i++) sum = mix(sum, words[i]);
    return finish(sum);
}
