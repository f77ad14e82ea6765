/* Says on standard error what a command is doing, once that has taken over a second. */
#pragma once

/* Names the step that starts now. The text must last. */
void progress_step(const char *doing);
void progress_end(void);
