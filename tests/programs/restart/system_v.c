// Segments that are attached, removed or idle, a set of semaphores, and a queue.
// isolated: its first run is killed, and would leave them behind
#include "stage.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

struct message { long type; char text[8]; };

int main(void) {
    key_t key = getpid();
    int segment = shmget(key, 3 * PAGE, IPC_CREAT | 0640), removed = shmget(IPC_PRIVATE, MIB, 0600);
    int idle = shmget(IPC_PRIVATE, PAGE, 0600), set = semget(key, 2, IPC_CREAT | 0600), queue = msgget(key, IPC_CREAT | 0600);
    char *memory = shmat(segment, NULL, 0), *last = shmat(removed, NULL, 0), *passing = shmat(idle, NULL, 0);
    strcpy(memory + 2 * PAGE, "kept"), strcpy(last, "removed"), strcpy(passing, "idle");
    CHECK(shmdt(passing) == 0 && shmctl(removed, IPC_RMID, NULL) == 0 && mprotect(memory, PAGE, PROT_READ) == 0);
    CHECK(semop(set, &(struct sembuf){1, 5}, 1) == 0);
    CHECK(msgsnd(queue, &(struct message){2, "two"}, 4, 0) == 0 && msgsnd(queue, &(struct message){1, "one"}, 4, 0) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(semop(set, &(struct sembuf){0, -1}, 1) == 0);
        strcpy(last, "child"), _exit(0);
    }

    be_restarted();

    struct shmid_ds status;
    struct message got;
    CHECK(shmget(key, 0, 0) == segment && shmctl(segment, IPC_STAT, &status) == 0 && status.shm_perm.mode == 0640);
    CHECK(!strcmp(memory + 2 * PAGE, "kept") && !strcmp(last, "removed") && !strcmp(shmat(idle, NULL, 0), "idle"));
    CHECK(semctl(set, 1, GETVAL) == 5 && semop(set, &(struct sembuf){0, 1}, 1) == 0 && status_of(child) == 0);
    CHECK(!strcmp(last, "child") && shmdt(last) == 0 && shmctl(removed, IPC_STAT, &status) == -1);
    CHECK(msgrcv(queue, &got, 8, 0, 0) == 4 && got.type == 2 && msgrcv(queue, &got, 8, 0, 0) == 4 && !strcmp(got.text, "one"));
    return pass();
}
