//! Components by digest. Each is stored once, for as long as a version of any tenant uses it.

use std::sync::Arc;

use redis::{Cmd, RedisResult};

use super::{keys, scripts};
use crate::redis::Redis;

const WASM: &str = "wasm";

pub struct Components(Arc<Redis>);

impl Components {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self(redis)
    }

    /// Records a use of the component, and stores it if it is new.
    pub async fn retain(&self, digest: &str, usage: &str, wasm: &[u8]) -> RedisResult<()> {
        let key = keys::component(digest);
        let link = &self.0.at(&key).bulk;
        link.write::<()>(&Cmd::hset(&key, usage, "")).await?;
        if !link.query::<bool>(&Cmd::hexists(&key, WASM)).await? {
            link.write::<()>(&Cmd::hset(&key, WASM, wasm)).await?;
        }
        Ok(())
    }

    pub async fn release(&self, digest: &str, usage: &str) -> RedisResult<()> {
        let key = keys::component(digest);
        scripts::RELEASE_COMPONENT.call([&key]).arg(usage).run(&self.0.at(&key).bulk).await
    }

    pub async fn fetch(&self, digest: &str) -> RedisResult<Option<Vec<u8>>> {
        let key = keys::component(digest);
        self.0.at(&key).bulk.query(&Cmd::hget(&key, WASM)).await
    }
}
