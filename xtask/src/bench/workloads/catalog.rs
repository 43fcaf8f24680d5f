//! The list of workloads. Every third of a kind is held out from tuning.

use super::Dispatch::{Glibc, Own, Switch};
use super::Group::{HeldOut, Tuning};
use super::Input::{Functions, Text, Video};
use super::Shape::{OneThread, Processes, Threads};
use super::{Input, SIZE, Workload};

macro_rules! source {
    ($name:literal) => {
        ($name, Input::Source(include_str!(concat!("../../../workloads/", $name))))
    };
}

pub(super) const BASE: Workload = Workload {
    name: "",
    shape: OneThread,
    one_core: true,
    group: Tuning,
    dispatch: Glibc,
    packages: "",
    command: &[],
    environment: &[],
    inputs: &[],
    setup: "",
    size: 1,
    growth: 1.0,
    result_file: None,
    result_lines: None,
    rewrites_little: false,
    least_quality: 0.9,
};

const STENCIL: Workload = Workload {
    shape: Threads,
    one_core: false,
    packages: "gcc",
    command: &["./stencil", SIZE],
    inputs: &[source!("stencil.c")],
    setup: "cc -O2 -fopenmp -o stencil stencil.c",
    size: 12_000,
    rewrites_little: true,
    ..BASE
};

/// Debian's own Python, which is the one that finds Debian's NumPy.
const PYTHON: &str = "/usr/bin/python3";

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "bzip2",
        packages: "bzip2",
        command: &["bzip2", "-9", "--stdout", "words.txt"],
        inputs: &[("words.txt", Text)],
        size: 90_000,
        rewrites_little: true,
        ..BASE
    },
    Workload {
        name: "xz",
        dispatch: Own,
        packages: "xz-utils",
        command: &["xz", "-6", "--threads=1", "--stdout", "words.txt"],
        inputs: &[("words.txt", Text)],
        size: 7500,
        ..BASE
    },
    Workload {
        name: "sqlite",
        group: HeldOut,
        packages: "sqlite3",
        command: &["sqlite3", "orders.db", ".read orders.sql"],
        inputs: &[source!("orders.sql")],
        size: 1_500_000,
        rewrites_little: true,
        ..BASE
    },
    Workload {
        name: "cc1",
        packages: "gcc",
        command: &["./cc1", "-quiet", "-nostdinc", "-O2", "-frandom-seed=0", "steps.c", "-o", "-"],
        inputs: &[("steps.c", Functions)],
        setup: "ln -s \"$(gcc -print-prog-name=cc1)\" cc1",
        size: 190,
        ..BASE
    },
    Workload {
        name: "lua",
        packages: "lua5.4",
        command: &["lua5.4", "stages.lua", SIZE],
        inputs: &[source!("stages.lua")],
        size: 40,
        rewrites_little: true,
        ..BASE
    },
    Workload {
        name: "perl",
        group: HeldOut,
        packages: "perl",
        command: &["perl", "concordance.pl", "words.txt"],
        inputs: &[source!("concordance.pl"), ("words.txt", Text)],
        size: 23_000,
        ..BASE
    },
    Workload {
        name: "python",
        packages: "python3",
        command: &[PYTHON, "search.py", "words.txt"],
        inputs: &[source!("search.py"), ("words.txt", Text)],
        size: 11_000,
        ..BASE
    },
    Workload {
        name: "x264",
        dispatch: Own,
        packages: "x264",
        command: &[
            "x264",
            "--quiet",
            "--no-progress",
            "--threads=1",
            "--preset=slow",
            "--input-res=640x360",
            "--output=-",
            "bands.yuv",
        ],
        inputs: &[("bands.yuv", Video)],
        size: 95,
        rewrites_little: true,
        ..BASE
    },
    Workload {
        name: "stockfish",
        shape: Threads,
        group: HeldOut,
        packages: "stockfish",
        // The arguments are the table's megabytes, the threads, and the nodes for each position.
        command: &["/usr/games/stockfish", "bench", "64", "1", SIZE, "default", "nodes"],
        size: 130_000,
        result_lines: Some("bestmove"),
        ..BASE
    },
    Workload {
        name: "lammps",
        shape: Threads,
        packages: "lammps",
        command: &["lmp", "-log", "none", "-in", "argon.lammps"],
        inputs: &[source!("argon.lammps")],
        size: 700,
        result_lines: Some("energy"),
        rewrites_little: true,
        ..BASE
    },
    Workload {
        name: "zstd",
        dispatch: Own,
        shape: Threads,
        one_core: false,
        packages: "zstd",
        command: &["zstd", "-15", "-T2", "-B2M", "--force", "--quiet", "--stdout", "words.txt"],
        inputs: &[("words.txt", Text)],
        size: 27_000,
        ..BASE
    },
    Workload {
        name: "numpy",
        dispatch: Switch,
        shape: Threads,
        one_core: false,
        packages: "python3-numpy libopenblas0-pthread",
        command: &[PYTHON, "algebra.py", SIZE],
        environment: &[("OPENBLAS_NUM_THREADS", "2")],
        inputs: &[source!("algebra.py")],
        size: 18,
        ..BASE
    },
    Workload {
        name: "node",
        dispatch: Own,
        shape: Threads,
        one_core: false,
        group: HeldOut,
        packages: "nodejs",
        command: &["node", "routes.js", SIZE],
        inputs: &[source!("routes.js")],
        size: 9,
        ..BASE
    },
    Workload {
        name: "java",
        dispatch: Switch,
        shape: Threads,
        one_core: false,
        packages: "default-jdk-headless",
        // Left to itself, it would start other threads under a quota.
        command: &["java", "-Xmx1g", "-XX:ActiveProcessorCount=2", "-cp", ".", "Ledger", SIZE],
        inputs: &[source!("Ledger.java")],
        setup: "javac Ledger.java",
        size: 10,
        ..BASE
    },
    Workload {
        name: "stencil-spin",
        environment: &[("OMP_NUM_THREADS", "2"), ("OMP_WAIT_POLICY", "active")],
        ..STENCIL
    },
    Workload {
        name: "stencil-sleep",
        group: HeldOut,
        environment: &[("OMP_NUM_THREADS", "2"), ("OMP_WAIT_POLICY", "passive")],
        ..STENCIL
    },
    Workload {
        name: "pipeline",
        shape: Processes,
        one_core: false,
        packages: "coreutils gzip",
        command: &[
            "sh",
            "-c",
            "tr -s ' ' '\\n' < words.txt | sort --parallel=1 -S 64M | uniq -c | sort -n | gzip -n",
        ],
        inputs: &[("words.txt", Text)],
        size: 100_000,
        ..BASE
    },
    Workload {
        name: "hpcc",
        dispatch: Switch,
        shape: Processes,
        one_core: false,
        group: HeldOut,
        packages: "hpcc openmpi-bin",
        command: &["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2", "hpcc"],
        environment: &[("OPENBLAS_NUM_THREADS", "1")],
        inputs: &[source!("hpccinf.txt")],
        size: 3000,
        growth: 2.0,
        result_file: Some("hpccoutf.txt"),
        result_lines: Some("Success="),
        least_quality: 0.5,
        ..BASE
    },
];

/// A tenth of a second of loads that must wait for earlier stores when bypass is off.
pub const STORE_CANARY: Workload = Workload {
    name: "canary",
    packages: "gcc",
    command: &["./canary", "stores"],
    inputs: &[source!("canary.c")],
    setup: "cc -O2 -o canary canary.c",
    ..BASE
};

/// A tenth of a second of loads from a table that fits the last cache unless that is crowded.
pub const CACHE_CANARY: Workload = Workload { command: &["./canary", "cache"], ..STORE_CANARY };

/// Holds as many megabytes as its size, and prints the longest time for which it did not run.
pub const STOPWATCH: Workload = Workload {
    name: "stopwatch",
    packages: "gcc",
    command: &["./stopwatch", SIZE],
    inputs: &[source!("stopwatch.c")],
    setup: "cc -O2 -o stopwatch stopwatch.c",
    size: 1024,
    ..BASE
};

/// Holds many descriptors, threads, processes or mappings.
pub const MULTITUDE: Workload = Workload {
    name: "multitude",
    packages: "gcc",
    command: &["./multitude"],
    inputs: &[source!("multitude.c")],
    setup: "cc -O2 -pthread -o multitude multitude.c",
    ..BASE
};

const REWRITER: Workload = Workload {
    name: "rewrite-16MiB",
    packages: "gcc",
    command: &["./rewriter", SIZE, "16"],
    inputs: &[source!("rewriter.c")],
    setup: "cc -O2 -o rewriter rewriter.c",
    size: 5000,
    rewrites_little: true,
    ..BASE
};

const SWEEPER: Workload = Workload {
    name: "sweep-1GiB",
    shape: Threads,
    one_core: false,
    packages: "gcc",
    command: &["./sweeps", SIZE, "1024"],
    inputs: &[source!("sweeps.c")],
    setup: "cc -O2 -fopenmp -o sweeps sweeps.c -lm",
    size: 24,
    ..BASE
};

/// They keep rewriting all their memory, the last two on every core.
pub const REWRITERS: &[Workload] = &[
    REWRITER,
    Workload { name: "rewrite-64MiB", command: &["./rewriter", SIZE, "64"], ..REWRITER },
    Workload {
        name: "rewrite-512MiB",
        command: &["./rewriter", SIZE, "512"],
        rewrites_little: false,
        ..REWRITER
    },
    SWEEPER,
    Workload { name: "sweep-10GiB", command: &["./sweeps", SIZE, "10240"], ..SWEEPER },
];

const ROAMER: Workload = Workload {
    name: "chase-24MiB",
    packages: "gcc",
    command: &["./roamer", SIZE, "chase", "24"],
    inputs: &[source!("roamer.c")],
    setup: "cc -O2 -o roamer roamer.c",
    size: 10_000,
    ..BASE
};

/// They wait on memory: for one load after another at random, or for a stream.
pub const ROAMERS: &[Workload] = &[
    ROAMER,
    Workload { name: "chase-96MiB", command: &["./roamer", SIZE, "chase", "96"], ..ROAMER },
    Workload { name: "chase-384MiB", command: &["./roamer", SIZE, "chase", "384"], ..ROAMER },
    Workload { name: "stream-24MiB", command: &["./roamer", SIZE, "stream", "24"], ..ROAMER },
    Workload { name: "stream-384MiB", command: &["./roamer", SIZE, "stream", "384"], ..ROAMER },
];

const GLIBC_USER: Workload = Workload {
    name: "strings",
    packages: "gcc",
    command: &["./chosen", SIZE, "strings"],
    inputs: &[source!("chosen.c")],
    setup: "cc -O2 -fno-builtin -o chosen chosen.c -lm",
    size: 700_000,
    ..BASE
};

/// They spend most of their time in functions that glibc chooses by the CPU.
pub const GLIBC_USERS: &[Workload] = &[
    GLIBC_USER,
    Workload { name: "copies", command: &["./chosen", SIZE, "copies"], size: 70_000, ..GLIBC_USER },
    Workload {
        name: "maths",
        command: &["./chosen", SIZE, "maths"],
        size: 1_000_000,
        ..GLIBC_USER
    },
    Workload {
        name: "static-strings",
        setup: "cc -O2 -fno-builtin -static -o chosen chosen.c -lm",
        ..GLIBC_USER
    },
];

const PARALLEL_XZ: Workload = Workload {
    name: "xz-2",
    shape: Threads,
    one_core: false,
    packages: "xz-utils",
    command: &["xz", "-3", "--threads=2", "--block-size=1MiB", "--stdout", "words.txt"],
    inputs: &[("words.txt", Text)],
    size: 50_000,
    ..BASE
};

const KERNEL_BOUND: Workload = Workload {
    name: "allocator",
    packages: "gcc",
    command: &["./kernel_bound", SIZE, "allocate"],
    inputs: &[source!("kernel_bound.c")],
    setup: "cc -O2 -o kernel_bound kernel_bound.c",
    size: 800,
    ..BASE
};

/// Their time depends on the number of cores, on the kernel or on the disk.
pub const WHOLE_MACHINE: &[Workload] = &[
    PARALLEL_XZ,
    Workload {
        name: "xz-4",
        command: &["xz", "-3", "--threads=4", "--block-size=1MiB", "--stdout", "words.txt"],
        ..PARALLEL_XZ
    },
    Workload {
        name: "xargs-2",
        shape: Processes,
        packages: "bzip2 findutils",
        command: &["sh", "-c", "ls part-* | xargs -P2 -n1 bzip2 --stdout >/dev/null"],
        setup: "split --number=12 words.txt part-",
        size: 120_000,
        ..PARALLEL_XZ
    },
    KERNEL_BOUND,
    Workload {
        name: "small-reads",
        command: &["./kernel_bound", SIZE, "read"],
        size: 2000,
        ..KERNEL_BOUND
    },
    Workload {
        name: "syncer",
        command: &["./kernel_bound", SIZE, "sync"],
        size: 560,
        ..KERNEL_BOUND
    },
    Workload {
        name: "bulk-syncer",
        command: &["./kernel_bound", SIZE, "bulk"],
        size: 35,
        ..KERNEL_BOUND
    },
    Workload {
        name: "sed",
        packages: "sed coreutils",
        command: &["stdbuf", "--output=L", "sed", "s/[aeiou]\\+/\\n/", "words.txt"],
        inputs: &[("words.txt", Text)],
        size: 200_000,
        ..BASE
    },
];

/// Runs the kernels that further arguments name, so that its phases are known.
pub const SCHEDULE: Workload = Workload {
    name: "schedule",
    packages: "gcc",
    command: &["./schedule"],
    inputs: &[source!("schedule.c")],
    setup: "cc -O2 -o schedule schedule.c",
    ..BASE
};

/// Holds this many MiB for a checkpoint.
pub const BALLAST: Workload = Workload {
    name: "ballast",
    packages: "gcc",
    command: &["./ballast", SIZE],
    inputs: &[source!("ballast.c")],
    setup: "cc -O2 -o ballast ballast.c",
    size: 1024,
    ..BASE
};

/// One more program that streams its input.
pub const GZIP: Workload = Workload {
    name: "gzip",
    group: HeldOut,
    packages: "gzip",
    command: &["sh", "-c", "exec gzip -9 < words.txt"],
    inputs: &[("words.txt", Text)],
    size: 60_000,
    ..BASE
};

/// A function, and a workload that builds `planter.so` to slow it.
macro_rules! planted {
    ($function:literal, $type:literal, $batch:literal, $workload:expr) => {{
        let setup = concat!(
            "cc -O2 -fno-builtin -shared -fPIC -o planter.so planter.c",
            concat!(" -DFUNCTION=", $function, " -DTYPE=", $type, " -DBATCH=", $batch)
        );
        ($function, Workload { setup, ..$workload })
    }};
}

const PLANTER: Workload = Workload { inputs: &[source!("planter.c")], ..BASE };
const PLANTER_OF_TEXT: Workload =
    Workload { inputs: &[source!("planter.c"), ("words.txt", Text)], ..BASE };

/// Each runs for about 2 s, and keeps calling the library function beside it.
#[rustfmt::skip]
pub const PLANTED: &[(&str, Workload)] = &[
    planted!("BZ2_blockSort", "long", "1", Workload {
        name: "bzip2",
        packages: "gcc bzip2",
        command: &["bzip2", "-3", "--stdout", "words.txt"],
        size: 24_000,
        ..PLANTER_OF_TEXT
    }),
    planted!("pow", "double", "1024", Workload {
        name: "perl",
        group: HeldOut,
        packages: "gcc perl libc6-dbg",
        command: &["perl", "-e", "$sums{$_ % 5003} += ($_ + .5) ** .3 for 1 .. shift; print $sums{1}", SIZE],
        size: 12_000_000,
        ..PLANTER
    }),
    planted!("memcmp", "long", "4096", Workload {
        name: "sort",
        packages: "gcc coreutils libc6-dbg",
        command: &["sort", "--parallel=1", "--buffer-size=200M", "--key=3", "words.txt"],
        size: 60_000,
        ..PLANTER_OF_TEXT
    }),
    planted!("sin", "double", "1024", Workload {
        name: "lua",
        packages: "gcc lua5.4 libc6-dbg",
        command: &["lua5.4", "-e", "local t = {} for i = 1, @SIZE@ do t[i % 997] = { math.sin(i % 991) } end print(t[1][1])"],
        size: 12_000_000,
        ..PLANTER
    }),
    planted!("exp", "double", "1024", Workload {
        name: "sqlite",
        group: HeldOut,
        packages: "gcc sqlite3 libc6-dbg",
        command: &["sqlite3", ":memory:", "SELECT sum(exp(value % 97 / 50.0) * length(hex(value))) FROM generate_series(1, @SIZE@)"],
        size: 7_000_000,
        ..PLANTER
    }),
    planted!("log", "double", "1024", Workload {
        name: "python",
        packages: "gcc python3 libc6-dbg",
        command: &[PYTHON, "-c", "import math; print(sum(math.log(n + .5) * len(str(n)) for n in range(@SIZE@)))"],
        size: 7_000_000,
        ..PLANTER
    }),
];
