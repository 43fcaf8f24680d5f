// Holds as many MiB of noise as its argument says, and obeys files that appear in its folder, removing each:
//   rewrite  from now on, write to all of its memory over and over, rather than only read the clock
//   change   write to a hundredth of its pages
//   report   write "seconds steps longest-step" since the last report to the file "answer"
//   stop     exit
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MIB_WORDS (1 << 17)
#define PAGE_WORDS 512

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int asked(const char *name) { return access(name, F_OK) == 0; }

int main(int argc, char **argv) {
    size_t mebibytes = argc > 1 ? atol(argv[1]) : 1, count = mebibytes * MIB_WORDS;
    volatile uint64_t *words = malloc(count * sizeof *words);
    uint64_t noise = 1;
    for (size_t i = 0; i < count; i++) words[i] = noise = (noise ^ noise >> 29) * 0x9e3779b97f4a7c15 + 1;

    int rewriting = 0;
    double since = now(), last = since, longest = 0;
    for (size_t step = 0, first = 0; !asked("stop"); step++) {
        for (size_t i = 0; rewriting && i < MIB_WORDS; i += 8) words[step % mebibytes * MIB_WORDS + i]++;
        double time = now();
        if (time - last > longest) longest = time - last;
        last = time;
        if (asked("rewrite")) rewriting = 1, unlink("rewrite");
        if (asked("change")) {
            for (size_t i = 0; i < count; i += 100 * PAGE_WORDS) words[i]++;
            unlink("change");
        }
        if (asked("report")) {
            FILE *answer = fopen("answer", "w");
            fprintf(answer, "%f %zu %f\n", time - since, step - first, longest);
            fclose(answer);
            unlink("report");
            since = last = now(), first = step, longest = 0;
        }
    }
    _exit(0);
}
