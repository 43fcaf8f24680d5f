//! Notices work that is done outside the origin's CPUs: on a GPU, or by MPI ranks on other machines.

use std::collections::HashSet;
use std::fs;

use nix::unistd::Pid;

use crate::model::Ranks;

const GPU_DEVICES: [&str; 4] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/renderD", "/dev/dxg"];
/// Open MPI's variables and MPICH's, for the ranks of the job and for those on this machine.
const RANK_VARIABLES: [[&str; 2]; 2] =
    [["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"], ["PMI_SIZE", "MPI_LOCALNRANKS"]];

#[derive(Default)]
pub struct Outside {
    pub uses_gpu: bool,
    pub ranks: Option<Ranks>,
    /// The stages whose environment has been read.
    read: HashSet<u32>,
    next_search: f64,
}

fn ranks_in(environment: &[u8]) -> Option<Ranks> {
    let number = |name: &str| {
        let mut variables = environment.split(|&byte| byte == 0).flat_map(str::from_utf8);
        variables.find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    };
    RANK_VARIABLES.iter().find_map(|[all, local]| {
        // `srun` does not say how many are here.
        let alone = number("SLURM_STEP_NUM_NODES").map(|nodes: u32| nodes.max(1)).unwrap_or(1);
        let all: u32 = number(all)?;
        Some(Ranks { all, on_this_machine: number(local).unwrap_or(all.div_ceil(alone)) })
    })
}

fn has_gpu_open(pid: Pid) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    files.any(|file| GPU_DEVICES.iter().any(|device| file.to_string_lossy().starts_with(device)))
}

impl Outside {
    /// `processes` come with their stages. Descriptors are searched each time that the run has doubled.
    pub fn look(&mut self, elapsed: f64, processes: &[(Pid, u32)]) {
        for &(pid, stage) in processes {
            if self.ranks.is_none() && self.read.insert(stage) {
                self.ranks =
                    ranks_in(&fs::read(format!("/proc/{pid}/environ")).unwrap_or_default());
            }
        }
        if !self.uses_gpu && elapsed >= self.next_search {
            self.next_search = 2.0 * elapsed;
            self.uses_gpu = processes.iter().any(|&(pid, _)| has_gpu_open(pid));
        }
    }
}

#[test]
fn ranks_are_read_from_each_launchers_variables() {
    let ranks = |text: &str| {
        ranks_in(text.replace(' ', "\0").as_bytes()).map(|it| (it.all, it.on_this_machine))
    };
    assert_eq!(ranks("OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_SIZE=8"), Some((8, 2)));
    assert_eq!(ranks("PMI_SIZE=4 MPI_LOCALNRANKS=4"), Some((4, 4)));
    assert_eq!(ranks("PMI_SIZE=6 SLURM_STEP_NUM_NODES=3"), Some((6, 2)));
    assert_eq!(ranks("PMI_SIZES=6 HOME=/"), None);
}
