/* Leaving no temporary file behind when Ctrl-C, or a signal like it, ends the process.
 *
 * Only the command catches signals. In any other program these calls have no effect. */
#pragma once

#include <stdbool.h>

/* Catches SIGINT, SIGTERM, SIGHUP and SIGQUIT, unless they are ignored. The process still dies of
 * the signal, once the work below allows it. */
void interruption_catch(void);

/* An interruption removes the file, until it is taken off the list. */
void interruption_list_file(const char *path);
void interruption_unlist_file(const char *path);

/* Removes the listed files now, for the handler of another signal that ends the process. */
void interruption_remove_files(void);

/* For work that must clean up after itself, such as in a temporary folder. An interruption waits
 * for the last release. Long work asks whether one is waiting, and then stops early. */
void interruption_hold(void);
bool interruption_is_waiting(void);
void interruption_release(void);
