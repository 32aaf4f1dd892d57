//! Shares a runner's `concurrency` among its tenants. Room is taken before jobs are claimed.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::oneshot;

pub(super) struct Slots(Mutex<State>);

struct State {
    count: usize,
    free: usize,
    tenants: u64,
    total_weight: u64,
    /// In the order of asking.
    requests: Vec<Request>,
}

struct Request {
    share: Arc<Share>,
    most: usize,
    grant: oneshot::Sender<Room>,
}

/// One tenant's standing.
pub(super) struct Share {
    slots: Arc<Slots>,
    weight: u64,
    ceiling: usize,
    /// Changed only under the lock.
    held: AtomicUsize,
}

/// Some slots. Dropping it frees them.
pub(super) struct Room {
    share: Arc<Share>,
    size: usize,
}

impl Slots {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            count,
            free: count,
            tenants: 0,
            total_weight: 0,
            requests: Vec::new(),
        })))
    }

    /// Those that are taken, and all of them.
    pub fn load(&self) -> (usize, usize) {
        let state = self.0.lock().unwrap();
        (state.count - state.free, state.count)
    }

    pub fn share(self: &Arc<Self>, weight: u32, ceiling: Option<usize>) -> Arc<Share> {
        let mut state = self.0.lock().unwrap();
        state.tenants += 1;
        state.total_weight += u64::from(weight);
        let (weight, ceiling) = (weight.into(), ceiling.unwrap_or(usize::MAX));
        Arc::new(Share { slots: self.clone(), weight, ceiling, held: AtomicUsize::new(0) })
    }

    /// Changes the state, and then grants what can be granted.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let grants: Vec<_> = {
            let mut state = self.0.lock().unwrap();
            change(&mut state);
            std::iter::from_fn(|| state.next_grant()).collect()
        };
        // Outside the lock, because a grant that nobody waits for any more is dropped here.
        for (grant, room) in grants {
            let _ = grant.send(room);
        }
    }
}

impl State {
    /// Serves the tenant that holds the least for its weight. Slots held over time are run time,
    /// so this shares run time by weight, whatever the backlogs.
    fn next_grant(&mut self) -> Option<(oneshot::Sender<Room>, Room)> {
        if self.free == 0 {
            return None;
        }
        let load = |share: &Share| share.held.load(Relaxed) as f64 / share.weight as f64;
        let (index, _) = (self.requests.iter().enumerate())
            .filter(|(_, request)| self.allowance(&request.share) > 0)
            .min_by(|(_, a), (_, b)| load(&a.share).total_cmp(&load(&b.share)))?;
        let Request { share, most, grant } = self.requests.remove(index);
        let size = most.min(self.allowance(&share));
        self.free -= size;
        share.held.fetch_add(size, Relaxed);
        Some((grant, Room { share, size }))
    }

    /// Beside others, a tenant of average weight may hold as many slots as it leaves free. So long
    /// jobs cannot fill the runner, and a tenant that holds none need not wait.
    fn allowance(&self, share: &Share) -> usize {
        let held = share.held.load(Relaxed);
        let fair = if self.tenants == 1 {
            usize::MAX
        } else {
            let ratio = (share.weight * self.tenants) as f64 / self.total_weight as f64;
            (((held + self.free) as f64 * ratio / (1.0 + ratio)) as usize).max(1)
        };
        fair.min(share.ceiling).saturating_sub(held).min(self.free)
    }
}

impl Share {
    /// Waits for at least one slot.
    pub async fn take(self: &Arc<Self>, most: usize) -> Room {
        let (grant, granted) = oneshot::channel();
        self.slots
            .update(|state| state.requests.push(Request { share: self.clone(), most, grant }));
        granted.await.expect("a request is dropped only by being granted")
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.slots.update(|state| {
            state.tenants -= 1;
            state.total_weight -= self.weight;
        });
    }
}

impl Room {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn split_one(&mut self) -> Self {
        let size = self.size.min(1);
        self.size -= size;
        Self { share: self.share.clone(), size }
    }

    /// Lets many slots be freed at once, so that the next claim is a batch too.
    pub fn merge(mut self, mut other: Self) -> Self {
        self.size += std::mem::take(&mut other.size);
        self
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.size > 0 {
            self.share.slots.update(|state| {
                state.free += self.size;
                self.share.held.fetch_sub(self.size, Relaxed);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take(share: &Arc<Share>) -> Option<Room> {
        share.take(usize::MAX).now_or_never()
    }

    #[test]
    fn a_lone_tenant_gets_every_slot_up_to_its_ceiling() {
        assert_eq!(take(&Slots::new(64).share(1, None)).unwrap().size(), 64);
        assert_eq!(take(&Slots::new(64).share(1, Some(5))).unwrap().size(), 5);
    }

    #[test]
    fn greedy_tenants_leave_room_for_a_newcomer() {
        let slots = Slots::new(64);
        let shares = [1; 4].map(|weight| slots.share(weight, None));
        let rooms = shares.each_ref().map(|share| take(share).unwrap());
        assert_eq!(rooms.each_ref().map(Room::size), [32, 16, 8, 4]);
        assert!(take(&shares[0]).is_none());
    }

    #[test]
    fn busy_tenants_settle_at_the_ratio_of_their_weights() {
        let slots = Slots::new(120);
        let shares = [3, 1].map(|weight| slots.share(weight, None));
        let mut rooms = [None, None];
        for turn in (0..2).cycle().take(40) {
            rooms[turn] = None;
            rooms[turn] = take(&shares[turn]);
        }
        assert_eq!(rooms.map(|room| room.unwrap().size()), [60, 20]);
    }
}
