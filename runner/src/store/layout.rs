//! The version of the layout of duly's data in Redis.
//!
//! A runner writes only what the stored layout allows, so it can work beside older runners. When no
//! older one is left, [`super::Fleet`] raises the layout, and each queue's runners then migrate it.

use anyhow::{Result, ensure};
use redis::{Cmd, RedisResult};

use super::{
    Queue, keys,
    scripts::{self, write_even_if_full},
};
use crate::redis::Redis;

/// The newest layout that this runner knows. It must match `LAYOUT` in `prelude/base.lua`.
pub const LAYOUT: u32 = 2;
pub(super) const FIRST: u32 = 1;

/// The stored layout, or `None` in a Redis that no runner has used.
pub(super) async fn read(redis: &Redis) -> RedisResult<Option<u32>> {
    redis.for_key(keys::LAYOUT).control.query(&Cmd::get(keys::LAYOUT)).await
}

pub(super) async fn write(redis: &Redis, layout: u32) -> RedisResult<()> {
    write_even_if_full("SET", keys::LAYOUT, layout).run(&redis.for_key(keys::LAYOUT).control).await
}

pub(super) fn check(found: Option<u32>) -> Result<()> {
    let found = found.unwrap_or(FIRST);
    ensure!(
        found <= LAYOUT,
        "this Redis holds duly's data in layout {found}, and this runner knows only {LAYOUT}: \
         upgrade it"
    );
    Ok(())
}

/// Migrates the queue to [`LAYOUT`], in bounded steps, and shuts older runners out of it.
pub async fn raise_queue(queue: &Queue) -> RedisResult<()> {
    while scripts::RAISE.call(queue.keys.all()).run(&queue.redis().jobs).await? {}
    Ok(())
}
