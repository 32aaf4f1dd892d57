//! What is asked of a set-up that cannot work.

use serde_json::json;

use super::{Setup, World, assert_says, eventually, stays};

impl Setup {
    /// The report of a `duly doctor` that must fail, and must show no password.
    #[track_caller]
    pub fn failing_doctor(&self) -> String {
        let output = self.piped(&["doctor"], b"");
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(!output.status.success() && !report.contains("hunter2"), "{report}");
        report
    }
}

/// Doctor and a runner both name the cause, before and after the runner has made its table, and no
/// job starts.
#[track_caller]
pub fn assert_refused_before_claiming(world: &World, cause: &str) {
    let setup = Setup::with_config(&world.config(None, None));
    assert_says(setup.failing_doctor(), &[cause]);
    let runner = setup.serve();
    runner.deploy("probe", "");
    runner.enqueue("probe", json!([{ "log": "it ran" }]));

    eventually(|| runner.duly(&["status"]).contains(cause), true);
    stays(|| runner.counts("probe"), [1, 0, 0, 0]);
    let log = runner.process.log();
    assert!(log.contains(cause) && !log.contains("it ran"), "{log}");
    assert_says(runner.failing_doctor(), &[cause]);
}
