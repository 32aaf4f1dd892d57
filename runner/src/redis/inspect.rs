//! What a server's settings mean for the jobs that it keeps.

use anyhow::{Result, ensure};
use redis::{InfoDict, RedisResult};

use super::{Redis, replication::Replication};

const OLDEST: (u32, u32) = (6, 2);

/// A server's version, role and persistence settings.
pub struct Profile {
    pub version: String,
    pub replication: Replication,
    /// The mode that the server reports (`standalone`, `sentinel` or `cluster`), and the one that
    /// the URL implies.
    mode: (String, &'static str),
    eviction: String,
    append_only: bool,
    /// `appendfsync`, or `None` where `CONFIG` is forbidden, as on most managed services.
    fsync: Option<String>,
}

impl Profile {
    pub async fn read(redis: &Redis) -> RedisResult<Self> {
        let info: InfoDict = redis.jobs.query(&redis::cmd("INFO")).await?;
        Ok(Self {
            version: info.get("redis_version").unwrap_or_default(),
            replication: Replication::read(&info),
            mode: (
                info.get("redis_mode").or(info.get("server_mode")).unwrap_or_default(),
                if redis.is_cluster() { "cluster" } else { "standalone" },
            ),
            eviction: info.get("maxmemory_policy").unwrap_or_default(),
            append_only: info.get("aof_enabled") == Some(1),
            fsync: redis.setting("appendfsync").await,
        })
    }

    /// Refuses a server that cannot run duly's scripts, or that may drop its keys.
    pub fn check(&self) -> Result<()> {
        let Self { version, eviction, mode: (mode, expected), .. } = self;
        ensure!(
            mode == expected || mode.is_empty(),
            "this Redis runs in {mode} mode: begin the URL in `redis` with redis+{mode}://"
        );
        let mut parts = version.split('.').map(|part| part.parse().unwrap_or(0));
        let found = (parts.next().unwrap_or(0), parts.next().unwrap_or(0));
        ensure!(found >= OLDEST, "Redis {version} is too old: duly needs 6.2 or later");
        ensure!(
            !eviction.starts_with("allkeys"),
            "Redis's maxmemory-policy is {eviction}, which would evict jobs: \
             set it to noeviction or to a volatile-* policy"
        );
        Ok(())
    }

    /// A warning of what a crash of Redis would lose. `None` if every write is fsynced.
    pub fn durability_warning(&self) -> Option<&'static str> {
        match (self.append_only, self.fsync.as_deref()) {
            (true, Some("always")) => None,
            (true, Some(_)) => Some(
                "Redis does not fsync every write, so a crash can lose the latest \
                 jobs and acks; `appendfsync always` prevents that",
            ),
            (true, None) => Some(
                "Redis hides its `appendfsync`; unless that is `always`, a crash \
                 can lose the latest jobs and acks",
            ),
            (false, _) => Some(
                "Redis has no append-only file, so a crash loses all since its last snapshot; \
                 `appendonly yes` and `appendfsync always` prevent that",
            ),
        }
    }
}
