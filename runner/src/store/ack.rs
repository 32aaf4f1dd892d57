//! Records how attempts ended. Both calls are safe to repeat, because the scripts check the fence.

use std::{collections::BTreeMap, time::Duration};

use redis::RedisResult;

use super::{FencedId, Handover, Queue, scripts};
use crate::model::{Charge, Effects, JobId, Name, Next, Nonce, Server, time::millis};

/// An attempt that has committed, with the effects that its ack applies.
pub struct Completed {
    pub fenced_id: FencedId,
    pub version: u32,
    pub took: Duration,
    pub effects: Effects,
    /// Whether the effects contain a secret, so that a blocked job's error must not quote them.
    pub holds_secret: bool,
    /// The attempt's encoded report. Empty if there is none to store.
    pub report: Vec<u8>,
    /// Starts the prefetched job that is next in line.
    pub handover: Option<Handover>,
}

/// What became of a batch of completed jobs.
#[derive(Default)]
pub struct Completion {
    /// Those that became blocked, because one of their effects was refused.
    pub blocked: Vec<JobId>,
    /// The indexes, in order, of those whose handover took place.
    pub handed_over: Vec<usize>,
}

/// An attempt that did not commit, with what happens to its job next.
pub struct Failed {
    pub fenced_id: FencedId,
    pub next: Next,
    /// The attempt's encoded report. Empty if there is none to store.
    pub report: Vec<u8>,
}

/// Applies each job's effects and marks it done, then deletes `leases`.
pub async fn complete(
    queue: &Queue,
    jobs: &[Completed],
    leases: &[Nonce],
) -> RedisResult<Completion> {
    let mut others: Vec<&Name> = jobs.iter().flat_map(|job| job.effects.queues()).collect();
    others.sort_unstable();
    others.dedup();
    others.retain(|name| **name != queue.name);
    let other_keys: Vec<_> = others.iter().map(|name| queue.store.keys.queue(name)).collect();

    let queues = std::iter::once(&queue.keys).chain(&other_keys);
    let mut call = scripts::COMPLETE.call(queues.flat_map(|keys| keys.all()));
    for name in std::iter::once(&queue.name).chain(others) {
        call.arg(&**name);
    }
    let mut by_version: BTreeMap<u32, (u64, u64)> = BTreeMap::new();
    for job in jobs {
        let (done, micros) = by_version.entry(job.version).or_default();
        (*done, *micros) = (*done + 1, *micros + job.took.as_micros() as u64);
    }
    call.arg((leases.as_flattened(), by_version.len(), Vec::from_iter(by_version)));
    call.arg(jobs.iter().flat_map(|job| job.fenced_id.fence_bytes()).collect::<Vec<_>>());
    for job in jobs {
        call.arg(job.fenced_id.id.as_bytes());
    }
    let handovers =
        (1..).zip(jobs).filter_map(|(place, job)| Some((place, job.handover.as_ref()?)));
    call.arg((handovers.clone().count(), Vec::from_iter(handovers)));
    for (job, place) in
        jobs.iter().zip(1..).filter(|(job, _)| !job.effects.is_empty() || !job.report.is_empty())
    {
        let (refused, why) = job.effects.refusal().map_or_else(Default::default, |refusal| {
            (&refusal.rest[..], format!("one of its effects is refused: {}", refusal.why))
        });
        call.arg((place, job.effects.encode(), refused, why, job.holds_secret, &job.report));
    }
    let mut answer = call.send(&queue.redis().jobs).await?;
    let (blocked, mut places, left_running): (Vec<Vec<u8>>, Vec<usize>, bool) =
        std::mem::take(&mut answer.reply);
    // A handover is a claim, and so counts only once a replica has it. The acks stand without one.
    if left_running && answer.replicated().await.is_err() {
        places.clear();
    }
    Ok(Completion {
        blocked: blocked.iter().filter_map(|id| JobId::from_bytes(id)).collect(),
        handed_over: places.into_iter().map(|place| place - 1).collect(),
    })
}

/// Requeues each job or makes it a dead letter. One that was cancelled while it ran ends as cancelled.
pub async fn fail(queue: &Queue, jobs: &[Failed]) -> RedisResult<()> {
    let mut call = scripts::FAIL.call(queue.keys.all());
    for job in jobs {
        let (follows, delay) = match job.next {
            Next::Dead => ("dead", 0),
            Next::Requeue { delay, charge } => (charge_word(charge), millis(delay)),
        };
        call.arg((job.fenced_id, follows, delay, &job.report));
    }
    call.run(&queue.redis().jobs).await
}

/// The word for this charge in the arguments of `fail.lua`.
fn charge_word(charge: Charge) -> &'static str {
    match charge {
        Charge::Attempt => "attempt",
        Charge::Transient => "transient",
        Charge::Canary => "canary",
        Charge::Outage(Server::Database) => "database",
        Charge::Outage(Server::Redis) => "redis",
        Charge::Outage(Server::Relay) => "relay",
        Charge::Nothing => "nothing",
    }
}
