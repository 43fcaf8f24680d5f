//! The chosen nodes, in the words that schedulers and MPI take.

use super::Selection;
use crate::fleet::hosts;

/// For `sbatch --nodelist`.
pub fn slurm_node_list(selection: &Selection) -> String {
    hosts::compress(selection.used.iter().map(|used| used.node.host())) + "\n"
}

/// For `qsub -l`.
pub fn grid_engine_request(selection: &Selection) -> String {
    let hosts: Vec<_> = selection.used.iter().map(|used| used.node.host()).collect();
    format!("hostname={}\n", hosts.join("|"))
}

/// For Open MPI's `mpirun --hostfile`.
pub fn mpi_host_file(selection: &Selection) -> String {
    selection
        .used
        .iter()
        .map(|used| format!("{} slots={}\n", used.node.host(), used.slots))
        .collect()
}

/// For the `mpiexec -f` of MPICH and Intel MPI.
pub fn mpich_host_file(selection: &Selection) -> String {
    selection.used.iter().map(|used| format!("{}:{}\n", used.node.host(), used.slots)).collect()
}
