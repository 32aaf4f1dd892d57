//! Components by digest. Each is stored once, for as long as a version of any tenant uses it.

use std::sync::Arc;

use redis::{Cmd, RedisResult};

use super::{
    keys,
    scripts::{self, write_even_if_full},
};
use crate::redis::{Redis, Watch};

const WASM: &str = "wasm";

pub struct Components(Arc<Redis>);

impl Components {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self(redis)
    }

    /// Records that the version named by `usage` needs the component, and stores the component if
    /// it is new. `even_if_full` bypasses Redis's memory limit, because a fixed handler may be what
    /// frees memory.
    pub async fn add_use(
        &self,
        digest: &str,
        usage: &str,
        wasm: &[u8],
        even_if_full: bool,
    ) -> RedisResult<()> {
        let key = keys::component(digest);
        let link = &self.0.for_key(&key).bulk;
        let set = async |field: &str, value: &[u8]| match even_if_full {
            true => write_even_if_full("HSET", &key, (field, value)).write::<()>(link).await,
            false => link.write(&Cmd::hset(&key, field, value)).await,
        };
        set(usage, b"").await?;
        if !link.query::<bool>(&Cmd::hexists(&key, WASM)).await? {
            set(WASM, wasm).await?;
        }
        Ok(())
    }

    pub async fn remove_use(&self, digest: &str, usage: &str) -> RedisResult<()> {
        let key = keys::component(digest);
        scripts::REMOVE_COMPONENT_USE.call([&key]).arg(usage).run(&self.0.for_key(&key).bulk).await
    }

    pub async fn is_stored(&self, digest: &str) -> RedisResult<bool> {
        let key = keys::component(digest);
        self.0.for_key(&key).bulk.query(&Cmd::exists(&key)).await
    }

    /// Tells every runner that a tenant was purged, so that each deletes the code compiled for it.
    pub(super) async fn announce_purge(&self) -> RedisResult<()> {
        let purge = hex::encode(rand::random::<[u8; 8]>());
        write_even_if_full("SET", keys::PURGED, purge)
            .write(&self.0.for_key(keys::PURGED).jobs)
            .await
    }

    /// A random id of the latest purge of a tenant. Reading it arms [`Self::watch_purges`].
    pub async fn last_purge(&self) -> RedisResult<Option<String>> {
        self.0.for_key(keys::PURGED).claims.query(&Cmd::get(keys::PURGED)).await
    }

    pub fn watch_purges(&self) -> Watch {
        self.0.watch(vec![keys::PURGED.into()])
    }

    pub async fn fetch(&self, digest: &str) -> RedisResult<Option<Vec<u8>>> {
        let key = keys::component(digest);
        self.0.for_key(&key).bulk.query(&Cmd::hget(&key, WASM)).await
    }
}
