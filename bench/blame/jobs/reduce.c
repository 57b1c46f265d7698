/* All-reduces until the fault that corpus.py describes. */
#include <arpa/inet.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int is(const char* variable, const char* value) { return !strcmp(getenv(variable), value); }

static void strike(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  FILE* struck = fopen("struck", "w");
  fprintf(struck, "%ld.%09ld", now.tv_sec, now.tv_nsec);
  fclose(struck);
  if (is("FAULT", "early")) exit(0);
  if (is("FAULT", "segv")) *(volatile int*)NULL = 0;
  if (is("FAULT", "kill")) raise(SIGKILL);
  if (is("FAULT", "refused")) {
    struct sockaddr_in absent = {AF_INET, htons(5000), {htonl(INADDR_LOOPBACK)}};
    if (connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr*)&absent, sizeof absent)) {
      perror("metrics");
    }
  } else {
    fputs("the loss is not finite\n", stderr);
  }
  if (is("FAULT", "abort")) MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

int main(int argc, char** argv) {
  static float gradient[4096];
  const int is_culprit = is("CULPRIT", getenv("PSRUN_NAME"));
  setlinebuf(stdout);
  MPI_Init(&argc, &argv);
  for (int step = 0;; ++step) {
    if (step % 20 == 0) printf("step %d\n", step);
    usleep(2000);
    if (is_culprit && step >= 3 && access("strike", F_OK) == 0) strike();
    MPI_Allreduce(MPI_IN_PLACE, gradient, 4096, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
}
