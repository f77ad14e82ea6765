/* `pumice cc` by itself. The build needs it to compile the kernels that the whole command holds. */
#include "base/interruption.h"
#include "cli/command.h"

int main(int argc, char **argv)
{
    interruption_catch();
    return run_command(&cc_command, argc, argv);
}
