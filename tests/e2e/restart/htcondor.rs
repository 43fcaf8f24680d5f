//! Jobs in a real HTCondor pool.

use std::fs;
use std::path::{Path, PathBuf};

use super::cluster::Cluster;
use super::sandbox::{Sandbox, assert_counted, eventually};

const POOL: Cluster = Cluster { script: "htcondor-up.sh", state: "/tmp/probe-htcondor" };
const NEEDS: &str = "root, and the pool of .ci/htcondor-up.sh";

/// It keeps its sandbox's path, changes one of its inputs, and has closed a file there that it needs at its end. `$1` is the test's folder.
const SCRIPT: &str = r#"here=$PWD
echo changed >>notes; mkdir made; tr a-z A-Z <input >made/early
{ until [ -e "$1/go" ]; do sleep 0.05; done; touch "$here/go"; } &
./counts
cat "$here/made/early" input >"$here/result"
"#;

/// It is removed if the test fails.
struct Job {
    folder: Sandbox,
    id: String,
}

impl Job {
    fn submit(wrapper_options: &str, more_lines: &str) -> Self {
        let folder = POOL.sandbox();
        let path = folder.folder().display();
        folder.write("job.sh", SCRIPT);
        folder.write("input", "first\n");
        folder.write("notes", "given\n");
        folder.write(
            "job.sub",
            format!(
                "include : bin/probe.sub\narguments = {wrapper_options} /bin/sh job.sh {path}\n\
                 transfer_input_files = $(PROBE), job.sh, counts, input, notes\n\
                 output = out\nerror = err\nlog = events\nrequest_memory = 1000\n{more_lines}\nqueue\n"
            ),
        );
        let submit = format!(
            "cd {path} && ./probe integrate htcondor --install bin >/dev/null && condor_submit -terse job.sub"
        );
        let id = POOL.run("user", &submit).split(' ').next().unwrap().into();
        Self { folder, id }
    }

    fn tell(&self, command: &str) -> String {
        POOL.run("user", &format!("{command} {}", self.id))
    }

    /// Its sandbox, while the wrapper runs there.
    fn sandbox(&self) -> Option<PathBuf> {
        let sandboxes = fs::read_dir(Path::new(POOL.state).join("spool/execute")).unwrap();
        let mut paths = sandboxes.flatten().map(|entry| entry.path());
        paths.find(|path| path.join(format!("ckpt.{}", self.id)).exists())
    }

    /// Waits until it runs anywhere but in `former`, and has `words` so many times in its log.
    #[track_caller]
    fn await_run(&self, former: Option<&PathBuf>, (words, times): (&str, usize)) -> PathBuf {
        let mut found = None;
        eventually(&format!("the job runs, with {words:?} in its log"), || {
            let is_wanted = |path: &PathBuf| {
                let store = path.join(format!("ckpt.{}", self.id));
                let log = fs::read_to_string(store.join("ckpt.log")).unwrap_or_default();
                let has_begun = path.join("ready").exists() && store.join("running").exists();
                Some(path) != former && has_begun && log.matches(words).count() >= times
            };
            found = self.sandbox().filter(is_wanted);
            assert!(!self.has_ended(), "it has ended");
            found.is_some()
        });
        found.unwrap()
    }

    fn has_ended(&self) -> bool {
        self.folder.read("events").contains("Job terminated")
    }

    fn await_event(&self, words: &str) {
        eventually(&format!("HTCondor logs {words:?}"), || {
            self.folder.read("events").contains(words)
        });
    }

    /// Returns the wrapper's log.
    #[track_caller]
    fn finish(&self) -> String {
        let input_time = || self.folder.path("input").metadata().unwrap().modified().unwrap();
        let before = input_time();
        self.folder.write("go", "");
        self.await_event("Job terminated");
        assert!(self.folder.read("events").contains("return value 0"));
        assert_counted(&self.folder.read("out"));
        assert_eq!(self.folder.read("result"), "FIRST\nfirst\n");
        assert_eq!((self.folder.read("notes"), input_time()), ("given\nchanged\n".into(), before));
        let log = self.folder.read(&format!("ckpt.{}.log", self.id));
        assert_eq!(log.matches("started from the beginning").count(), 1, "{log}");
        let left = self.folder.list("");
        assert!(!left.iter().any(|name| name.starts_with("probe-job.")), "{left:?}");
        log
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.sandbox().map(|it| it.join(format!("ckpt.{}/ckpt.log", self.id)));
            let log = log.and_then(|log| fs::read_to_string(log).ok()).unwrap_or_default();
            eprintln!("{}{}{log}", self.folder.read("events"), self.folder.read("err"));
        }
        let _ = POOL.command("user", &format!("condor_rm {}", self.id)).output();
    }
}

#[test]
fn an_evicted_job_resumes_in_a_new_sandbox_each_time() {
    require!(POOL.is_up(), NEEDS);
    let job = Job::submit("", "");
    let mut sandbox = job.await_run(None, ("started", 1));
    for restarts in 1..=2 {
        job.tell("condor_vacate_job");
        sandbox = job.await_run(Some(&sandbox), ("restarted from", restarts));
    }
    let log = job.finish();
    assert_eq!(log.matches("its working directory is now").count(), 2, "{log}");
}

#[test]
fn a_job_that_is_killed_unannounced_resumes_from_its_last_periodic_checkpoint() {
    require!(POOL.is_up(), NEEDS);
    let job = Job::submit("--every 2s", "");
    let sandbox = job.await_run(None, ("restarted from", 1));
    job.tell("condor_vacate_job -fast");
    // The move is noted again at each restart in the new sandbox.
    job.await_run(Some(&sandbox), ("its working directory is now", 2));
    job.finish();
}

#[test]
fn a_job_whose_input_has_changed_is_held_with_its_checkpoint() {
    require!(POOL.is_up(), NEEDS);
    let job = Job::submit("", "");
    let sandbox = job.await_run(None, ("started", 1));
    job.folder.write("input", "other\n");
    job.tell("condor_vacate_job");
    job.await_event("probe-job cannot resume the job");
    let said = job.folder.read("err");
    assert!(said.contains("its input input has changed"), "{said}");
    job.folder.write("input", "first\n");
    job.tell("condor_release");
    job.await_run(Some(&sandbox), ("restarted from", 1));
    job.finish();
}

#[test]
fn submit_lines_that_would_lose_the_checkpoint_are_refused() {
    require!(POOL.is_up(), NEEDS);
    let cases = [
        ("transfer_checkpoint_files = result", "lacks probe-job.image"),
        ("transfer_output_files = input", "set when_to_transfer_output to ON_EXIT"),
    ];
    for (job, complaint) in cases.map(|(line, complaint)| (Job::submit("", line), complaint)) {
        job.await_event("return value 1");
        assert!(job.folder.read("err").contains(complaint), "{}", job.folder.read("err"));
    }
}
