/* `pumice cc` by itself. The build needs it to compile the kernels that the whole command holds. */
#include "cli/command.h"

int main(int argc, char **argv)
{
    return run_command(&cc_command, argc, argv);
}
