// Makes the dynamic loader believe that the processor has few registers, and prints the room that it leaves for them at the end.
// flags: -Wl,-z,now
#include "../stage.h"

#include <link.h>
#include <sys/auxv.h>

static int find_room(struct dl_phdr_info *object, size_t size, void *found) {
    for (int i = 0; object->dlpi_addr == getauxval(AT_BASE) && i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        // and rsp, -64; sub rsp, [rip + offset]
        char *code = (char *)object->dlpi_addr + part->p_vaddr;
        char *at = part->p_flags & PF_X ? memmem(code, part->p_memsz, "\x48\x83\xe4\xc0\x48\x2b\x25", 7) : NULL;
        if (at) *(char **)found = at + 11 + *(int32_t *)(at + 7);
    }
    return 0;
}

int main(void) {
    volatile uint64_t *room = NULL;
    dl_iterate_phdr(find_room, &room);
    if (!room) return lacks("glibc's lazy binding");
    CHECK(mprotect((void *)((uintptr_t)room / PAGE * PAGE), PAGE, PROT_READ | PROT_WRITE) == 0);
    uint64_t needed = *room;
    *room = 640;
    be_restarted();
    puts(*room >= needed ? "enough" : "too little");
    return 0;
}
