//! What some of the cores have done since boot, from `/proc/stat`.

use nix::sched::CpuSet;

/// In seconds, summed over the cores.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct CoreTimes {
    pub idle: f64,
    pub running: f64,
    pub stolen: f64,
}

impl CoreTimes {
    pub fn of(cores: &CpuSet) -> Self {
        let text = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        Self::parse(&text, cores, procfs::ticks_per_second() as f64)
    }

    /// An offline core has no line, so a line's place does not say whose it is.
    fn parse(text: &str, cores: &CpuSet, ticks_per_second: f64) -> Self {
        let mut sum = Self::default();
        for (core, ticks) in text.lines().filter_map(|it| it.strip_prefix("cpu")?.split_once(' ')) {
            if core.parse().is_ok_and(|core| cores.is_set(core) == Ok(true)) {
                let mut ticks = ticks.split_whitespace().map(|word| word.parse().unwrap_or(0.0));
                let [user, nice, system, idle, io_wait, _, _, stolen] =
                    std::array::from_fn(|_| ticks.next().unwrap_or(0.0) / ticks_per_second);
                sum.idle += idle + io_wait;
                sum.running += user + nice + system;
                sum.stolen += stolen;
            }
        }
        sum
    }
}

#[test]
fn cores_are_known_by_their_numbers_when_others_are_offline() {
    let line = |core| format!("cpu{core} {core} 1 2 400 100 7 7 50 9 9\n");
    let odd: String = (1..512).step_by(2).map(line).collect();
    let text = format!("cpu  9 9 9 9 9 9 9 9 9 9\n{odd}intr 1 2 3\n");
    let mut cores = CpuSet::new();
    [1, 2, 511].into_iter().for_each(|core| cores.set(core).unwrap());
    let expected = CoreTimes { idle: 1000.0, running: 518.0, stolen: 100.0 };
    assert_eq!(CoreTimes::parse(&text, &cores, 1.0), expected);
}
