/* Only C can turn a Fortran communicator into its own. */
#include <pumice/mpi.h>

/* MPI_Comm_f2c aborts outside MPI_Init and MPI_Finalize, where Pumice would rather explain. */
static MPI_Comm from_fortran(int handle)
{
    int started, ended;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended ? MPI_Comm_f2c((MPI_Fint)handle) : MPI_COMM_NULL;
}

pumice_status pumice_fortran_device_open(int ranks, pumice_device **device)
{
    return pumice_mpi_device_open(from_fortran(ranks), device);
}

pumice_status pumice_fortran_comm_create(int ranks, pumice_device *device,
                                         const pumice_mpi_options *options, pumice_mpi_comm **comm)
{
    return pumice_mpi_comm_create(from_fortran(ranks), device, options, comm);
}

int pumice_fortran_no_rank(void)
{
    return MPI_PROC_NULL;
}
