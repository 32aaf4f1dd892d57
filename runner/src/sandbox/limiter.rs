//! The limits on one instance's memories and tables.

use bytesize::ByteSize;
use wasmtime::{ResourceLimiter, Result, bail};

// What one component may hold. The pool has this much for every slot, so no tenant can exhaust it.
// A Python component has 14 core instances and 2 tables.
pub(super) const MEMORIES: u32 = 2;
pub(super) const TABLES: u32 = 8;
pub(super) const CORE_INSTANCES: u32 = 128;

/// Limits the sum of a component's memories and tables. Passing it traps, so that the job's error
/// gives the cause and not whatever the guest's allocator does next.
pub(super) struct Limiter {
    limit: ByteSize,
    used: u64,
}

impl Limiter {
    pub fn new(limit: ByteSize) -> Self {
        Self { limit, used: 0 }
    }

    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> Result<bool> {
        let used = self.used.saturating_add((desired - current).saturating_mul(unit) as u64);
        if used > self.limit.as_u64() {
            bail!("the handler ran out of memory: its `memory` limit is {}", self.limit);
        }
        let fits = maximum.is_none_or(|maximum| desired <= maximum);
        if fits {
            self.used = used;
        }
        Ok(fits)
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    fn instances(&self) -> usize {
        CORE_INSTANCES as usize
    }

    fn tables(&self) -> usize {
        TABLES as usize
    }

    fn memories(&self) -> usize {
        MEMORIES as usize
    }
}
