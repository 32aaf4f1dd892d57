//! Every Redis key that the runner owns is spelled here. None that holds data has a time to
//! live, so no `volatile-*` eviction policy can touch one.

use sha2::{Digest, Sha256};

use crate::{
    config::Source,
    model::{JobId, KeySpace, Name},
    redis::hash_tag,
};

/// The version of the stored layout.
pub const LAYOUT: &str = "duly:layout";
/// A hash from every key prefix ever used to its tenant.
pub const PREFIXES: &str = "duly:prefixes";
/// A hash from each tenant to the hash tag that its keys have.
pub const TAGS: &str = "duly:tags";
/// A hash from each runner's id to its last heartbeat.
pub const RUNNERS: &str = "duly:runners";
/// Changes whenever a tenant is purged, so that each runner deletes what it has compiled for it.
pub const PURGED: &str = "duly:purged";

/// A hash: `wasm` holds the component, and each other field is a version that uses it.
pub fn component(digest: &str) -> String {
    format!("{}component:{digest}", KeySpace::RESERVED)
}

/// The hash tag for a new tenant: the one in its prefix, so that in a cluster the runner's keys and
/// the tenant's own share a slot.
pub fn tag<'a>(tenant: &'a Name, prefix: &'a str) -> &'a str {
    hash_tag(prefix).unwrap_or(tenant)
}

pub struct TenantKeys {
    /// The prefix of every key that the runner keeps for this tenant.
    pub stem: String,
    /// A hash from each token's hash to what it may do.
    pub tokens: String,
    /// A hash from each queue's name to 1 or 0, for whether it has a handler.
    pub catalog: String,
    /// A hash from each runner that has the tenant in its configuration to its [`super::Registration`].
    pub runners: String,
}

impl TenantKeys {
    pub fn new(tenant: &Name, tag: &str) -> Self {
        let stem = format!("{}{{{tag}}}:{tenant}:", KeySpace::RESERVED);
        let key = |part| format!("{stem}{part}");
        Self { catalog: key("queues"), tokens: key("tokens"), runners: key("runners"), stem }
    }

    /// A fresh name for a short-lived key, used to test Redis's permissions and expiry notifications.
    pub fn probe(&self) -> String {
        format!("{}probe.{:016x}", self.stem, rand::random::<u64>())
    }

    pub fn queue(&self, name: &Name) -> QueueKeys {
        let key = |part| format!("{}{name}:{part}", self.stem);
        QueueKeys {
            waiting: key("waiting"),
            parked: key("parked.2"),
            running: key("running.2"),
            leases: key("leases.2"),
            holders: key("holders"),
            details: key("details"),
            dead: key("dead"),
            dead_index: key("dead-index"),
            dead_indexed: key("dead-indexed"),
            dead_groups: key("dead-groups"),
            blocked: key("blocked"),
            keyless: key("keyless"),
            finished: key("finished"),
            meta: key("meta"),
            absent: key("absent"),
            in_layout_1: ["parked", "running", "leases"].map(key),
        }
    }
}

pub struct QueueKeys {
    /// A sorted set whose scores are all 0, so it sorts by member: `position | record`, where the
    /// position is `rank (1) | due ms (6) | sequence (5)`.
    pub waiting: String,
    /// Due jobs behind a busy lane, as `lane's length (1) | lane | due | sequence | position | record`.
    pub parked: String,
    /// A hash from id to `fence (7) | handler's version (4) | record`.
    pub running: String,
    /// A sorted set with one token for each claimed batch, scored by its deadline.
    pub leases: String,
    /// A hash of who holds what: `key…` and `lane…` give an id, `queue` gives the id that holds a
    /// queue with a concurrency of 1, and `batch…` gives a lease's `fence | ids`.
    pub holders: String,
    /// A hash of what only some jobs need, each field followed by the id: `place`, `body`,
    /// `history`, `note`, `steps`, `rest` (unapplied effects) and a dead or blocked job's `dead` (its
    /// record) and `cause` (the start of its error).
    pub details: String,
    /// A sorted set of dead letters' ids, scored by time of death.
    pub dead: String,
    /// A sorted set, by member: `g | group (6) | time of death (6) | id` for each dead letter, and
    /// `k | key's length (1) | key | id` for each that has a key.
    pub dead_index: String,
    /// A hash from the id of each dead letter in that index to `group | time of death`.
    pub dead_indexed: String,
    /// A sorted set of the groups in that index, scored by their sizes.
    pub dead_groups: String,
    /// A sorted set of blocked jobs' ids, scored by when they became blocked.
    pub blocked: String,
    /// A sorted set, by member, of waiting jobs whose key another holds: `key's length (1) | key | id`.
    pub keyless: String,
    /// A list of the latest done and cancelled jobs, and the channel that tells waiting producers.
    pub finished: String,
    /// A hash: the deployment and its revision, the layout, the pause, the clocks and the counters.
    pub meta: String,
    /// A key that is never written, and that every queue script declares. While a cluster moves a
    /// slot, it refuses a script that declares a missing key before running any of it. Otherwise a
    /// script could fail midway, at a handler's key that has already moved.
    pub absent: String,
    /// The names of `parked`, `running` and `leases` until `raise.lua` has renamed them. Only a
    /// script can tell atomically which names apply, so only scripts access those three keys.
    pub in_layout_1: [String; 3],
}

/// The keys of one source's state. They include a digest of its settings, so a changed source
/// starts afresh.
pub struct SourceKeys {
    /// Fields of `meta`: a cron source's last tick, and any source's last error.
    pub cursor: String,
    pub error: String,
    /// An expiry source's sorted sets of keys: by when they will expire, and by when they fired.
    pub timers: String,
    pub fired: String,
}

impl QueueKeys {
    /// For the scripts that use `dead_index.lua`.
    pub fn with_dead_index(&self) -> impl Iterator<Item = &str> {
        self.all().into_iter().chain([&*self.dead_index, &self.dead_indexed, &self.dead_groups])
    }

    pub fn source(&self, source: &Source) -> SourceKeys {
        let json = serde_json::to_vec(source).expect("a source is plain data");
        let (id, stem) = (hex::encode(&Sha256::digest(json)[..8]), self.stem());
        SourceKeys {
            cursor: format!("cursor:{id}"),
            error: format!("error:{id}"),
            timers: format!("{stem}timers:{id}"),
            fired: format!("{stem}fired:{id}"),
        }
    }

    /// The list of chart points that are `step_ms` apart, as `chart.lua` writes them.
    pub fn chart(&self, step_ms: u64) -> String {
        format!("{}chart:{step_ms}", self.stem())
    }

    /// A temporary key that exists only during a script, as do the keys that append a number to it.
    pub fn scratch(&self) -> String {
        format!("{}scratch", self.stem())
    }

    fn stem(&self) -> &str {
        self.meta.trim_end_matches("meta")
    }

    /// The queue's keys, in the order in which `prelude/base.lua` binds them.
    #[rustfmt::skip]
    pub fn all(&self) -> [&str; 15] {
        let [old_parked, old_running, old_leases] = &self.in_layout_1;
        [
            &self.waiting, &self.parked, &self.running, &self.leases, &self.holders, &self.details,
            &self.dead, &self.blocked, &self.keyless, &self.finished, &self.meta, &self.absent,
            old_parked, old_running, old_leases,
        ]
    }
}

/// A field of `details`.
pub fn detail(kind: &str, id: JobId) -> Vec<u8> {
    [kind.as_bytes(), id.as_bytes()].concat()
}
