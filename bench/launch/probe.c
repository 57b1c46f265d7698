/* The benchmarks' child, and the floor that launchers are held against.
 *
 *   probe exit               exits at once
 *   probe wait               adds its pid to the file "up" and waits; SIGUSR1 makes it complain and
 *                            exit 3, and SIGUSR2 makes it exit 0
 *   probe daemon             leaves a waiting child in a session of its own, and then waits too
 *   probe print MEGABYTES    prints lines of 100 bytes
 *   probe floor N WORDS...   starts N probes with a log each and waits; kills all if one fails
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char** environ;

static void end(int number) {
  static const char complaint[] = "the probe's last words\n";
  _exit(number == SIGUSR1 && write(STDOUT_FILENO, complaint, sizeof complaint - 1) > 0 ? 3 : 0);
}

static int wait_for_signal(void) {
  signal(SIGUSR1, end);
  signal(SIGUSR2, end);
  const int list = open("up", O_WRONLY | O_CREAT | O_APPEND, 0666);
  if (dprintf(list, "%d\n", getpid()) < 0) return 1;
  for (;;) pause();
}

static int leave_daemon(void) {
  if (fork() == 0) {
    setsid();
    for (int fd = 0; fd < 64; ++fd) close(fd);
    if (fork() != 0) _exit(0);
  }
  return wait_for_signal();
}

static int print(int megabytes) {
  static char block[100 * 500];
  for (size_t i = 0; i < sizeof block; ++i) block[i] = i % 100 == 99 ? '\n' : 'x';
  for (int i = 0; i < megabytes * 20; ++i) {
    if (fwrite(block, sizeof block, 1, stdout) != 1) return 1;
  }
  return 0;
}

static int floor_launcher(int count, char** command) {
  static pid_t pids[8192];
  for (int i = 0; i < count; ++i) {
    char log[32];
    snprintf(log, sizeof log, "out.%d", i);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (posix_spawn(&pids[i], command[0], &actions, NULL, command, environ) != 0) return 1;
    posix_spawn_file_actions_destroy(&actions);
  }
  int result = 0;
  int status = 0;
  for (pid_t ended; (ended = wait(&status)) > 0;) {
    if (status == 0 || result != 0) continue;
    result = WEXITSTATUS(status);
    for (int i = 0; i < count; ++i) {
      if (pids[i] != ended) kill(pids[i], SIGTERM);
    }
  }
  return result;
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "wait") == 0) return wait_for_signal();
  if (argc == 2 && strcmp(argv[1], "daemon") == 0) return leave_daemon();
  if (argc == 3 && strcmp(argv[1], "print") == 0) return print(atoi(argv[2]));
  if (argc > 3 && strcmp(argv[1], "floor") == 0) return floor_launcher(atoi(argv[2]), argv + 3);
  return argc == 2 && strcmp(argv[1], "exit") == 0 ? 0 : 2;
}
