//! Withdraws a canary that fails clearly more than the active version.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Edits, Result, change};
use crate::store::{self, Deployment, Queue, VersionStats};

/// The fewest failures of the canary, and attempts of the active version, on which to base a decision.
const MIN_SAMPLES: u64 = 5;
/// By how many standard errors the canary's failure rate must exceed the active version's.
const STANDARD_ERRORS: f64 = 3.0;

/// A canary, and its percentage of the attempts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub version: u32,
    pub percent: u8,
}

impl Share {
    pub fn of(deployment: &Deployment) -> Option<Self> {
        deployment.canary.as_ref().map(|it| Self { version: it.version, percent: it.percent })
    }
}

/// Withdraws the canary if it fails clearly more, and returns the reason if this call did so. Any
/// runner may call it at any time.
pub async fn check_canary(queue: &Queue, deployment: &Deployment) -> Result<Option<String>> {
    let (Some(canary), Some(active)) = (&deployment.canary, deployment.active) else {
        return Ok(None);
    };
    let (new, old) = tokio::try_join!(
        store::version_stats::read(queue, canary.version),
        store::version_stats::read(queue, active)
    )?;
    let Some(why) = reason_to_withdraw(new, old.since(canary.baseline)) else { return Ok(None) };
    let (_, withdrawn) =
        change(queue, |deployment| Ok(deployment.withdraw(canary.version, &why))).await?;
    Ok(withdrawn.then_some(why))
}

/// A two-proportion z-test, over the time since the canary began.
fn reason_to_withdraw(canary: VersionStats, active: VersionStats) -> Option<String> {
    let [(failed, tried), (active_failed, active_tried)] =
        [canary, active].map(|it| (it.failed, it.failed + it.done));
    if failed < MIN_SAMPLES || active_tried < MIN_SAMPLES {
        return None;
    }
    let rate = |failed: u64, tried: u64| failed as f64 / tried as f64;
    let pooled = rate(failed + active_failed, tried + active_tried);
    let error = (pooled * (1.0 - pooled) * (rate(1, tried) + rate(1, active_tried))).sqrt();
    (rate(failed, tried) - rate(active_failed, active_tried) > STANDARD_ERRORS * error).then(|| {
        format!(
            "it failed {failed} of {tried} attempts, \
             and the active version {active_failed} of {active_tried}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn withdrawn(canary: (u64, u64), active: (u64, u64)) -> bool {
        let version_stats =
            |(failed, done)| VersionStats { failed, done, ..VersionStats::default() };
        reason_to_withdraw(version_stats(canary), version_stats(active)).is_some()
    }

    #[test]
    fn only_a_clear_difference_counts() {
        assert!(withdrawn((5, 0), (0, 5)));
        assert!(withdrawn((10, 90), (5, 900)));
        assert!(!withdrawn((4, 0), (0, 900)), "too few failures");
        assert!(!withdrawn((50, 0), (0, 0)), "nothing to compare with");
        assert!(!withdrawn((12, 88), (90, 810)), "within chance");
        assert!(!withdrawn((50, 0), (450, 0)), "everything is failing");
    }
}
