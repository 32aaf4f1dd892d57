//! Shares a fixed number of permits, such as slots or connections, so that nobody starves.
//!
//! Members (queues) belong to groups (tenants). A permit cannot be revoked, so some are kept free
//! for members that ask later: `policy.rs` says how many.

mod policy;

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

pub use self::policy::Demand;
use self::policy::Ledger;

pub struct Pool(Mutex<Ledger<Request>>);

struct Request {
    member: Arc<Member>,
    grant: oneshot::Sender<Permits>,
}

/// A tenant's share of a pool, with a weight and a ceiling.
pub struct Group {
    pool: Arc<Pool>,
    id: usize,
}

/// A queue's share of its group. Permits are requested through it.
pub struct Member {
    group: Arc<Group>,
    id: usize,
}

/// Permits held by one member. Dropping the value returns them to the pool.
pub struct Permits {
    member: Arc<Member>,
    count: usize,
}

impl Pool {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Ledger::new(size))))
    }

    /// The most permits that a pool of this size ever has in use, counting both of its reserves.
    pub fn most_in_use(size: usize) -> usize {
        policy::most_in_use(size)
    }

    /// The number of permits in use, and the pool's size.
    pub fn load(&self) -> (usize, usize) {
        self.0.lock().unwrap().load()
    }

    /// Adds a group, which never holds more permits than its `ceiling`.
    pub fn group(self: &Arc<Self>, weight: u32, ceiling: Option<usize>) -> Arc<Group> {
        let id = self.0.lock().unwrap().add_group(weight, ceiling.unwrap_or(usize::MAX));
        Arc::new(Group { pool: self.clone(), id })
    }

    /// Changes the ledger, and then grants what can be granted.
    fn update(&self, change: impl FnOnce(&mut Ledger<Request>)) {
        let (mut ledger, mut grants) = (self.0.lock().unwrap(), Vec::new());
        change(&mut ledger);
        while let Some((request, mut count)) = ledger.next_grant() {
            // The requester has stopped waiting, so its permits go to the next in line.
            if request.grant.is_closed() {
                ledger.free(request.member.id, std::mem::take(&mut count));
            }
            grants.push((request, count));
        }
        // Unlock before sending: a failed send drops the permits and the member, which takes the lock.
        drop(ledger);
        for (Request { member, grant }, count) in grants {
            let _ = grant.send(Permits { member, count });
        }
    }
}

impl Group {
    pub fn member(self: &Arc<Self>, demand: Demand) -> Arc<Member> {
        let id = self.pool.0.lock().unwrap().add_member(self.id, demand);
        Arc::new(Member { group: self.clone(), id })
    }

    pub fn set_ceiling(&self, ceiling: usize) {
        self.pool.update(|ledger| ledger.set_ceiling(self.id, ceiling));
    }

    pub fn held(&self) -> usize {
        self.pool.0.lock().unwrap().held_by(self.id)
    }

    /// Whether any member of the pool, in any group, is waiting for a permit.
    pub fn is_contended(&self) -> bool {
        self.pool.0.lock().unwrap().has_requests()
    }
}

impl Member {
    /// Waits for at least one permit, and takes up to `most`.
    pub async fn take(self: &Arc<Self>, most: usize) -> Permits {
        let (grant, granted) = oneshot::channel();
        let request = Request { member: self.clone(), grant };
        self.group.pool.update(|ledger| ledger.request(self.id, most, request));
        granted.await.expect("a request is dropped only by being granted")
    }

    pub fn set_demand(&self, demand: Demand) {
        self.group.pool.update(|ledger| ledger.set_demand(self.id, demand));
    }

    pub fn is_waiting(&self) -> bool {
        self.group.pool.0.lock().unwrap().is_waiting(self.id)
    }
}

impl Permits {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn split_one(&mut self) -> Self {
        let count = self.count.min(1);
        self.count -= count;
        Self { member: self.member.clone(), count }
    }

    /// Joins two sets of one member's permits. They are then freed together, so that the next grant
    /// is a batch too.
    pub fn merge(mut self, mut other: Self) -> Self {
        self.count += std::mem::take(&mut other.count);
        self
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        if self.count > 0 {
            self.member.group.pool.update(|ledger| ledger.free(self.member.id, self.count));
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.group.pool.update(|ledger| ledger.remove_member(self.id));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.pool.update(|ledger| ledger.remove_group(self.id));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take(member: &Arc<Member>) -> Option<Permits> {
        member.take(usize::MAX).now_or_never()
    }

    /// Takes every permit that the member is granted and keeps it, as a queue of slow jobs does.
    fn hoard(member: &Arc<Member>) -> Vec<Permits> {
        member.set_demand(Demand::Backlog);
        std::iter::from_fn(|| take(member)).collect()
    }

    fn count(held: &[Permits]) -> usize {
        held.iter().map(Permits::count).sum()
    }

    fn alone_in(pool: &Arc<Pool>, weight: u32, ceiling: Option<usize>) -> Arc<Member> {
        pool.group(weight, ceiling).member(Demand::Idle)
    }

    #[test]
    fn a_lone_member_gets_every_permit_up_to_its_ceiling() {
        assert_eq!(count(&hoard(&alone_in(&Pool::new(64), 1, None))), 64);
        assert_eq!(count(&hoard(&alone_in(&Pool::new(64), 1, Some(5)))), 5);
    }

    #[test]
    fn a_newcomer_starts_at_once_beside_64_that_hoard() {
        for in_one_group in [true, false] {
            let pool = Pool::new(256);
            let shared = pool.group(1, None);
            let group = || if in_one_group { shared.clone() } else { pool.group(1, None) };
            let held = Vec::from_iter((0..65).map(|_| hoard(&group().member(Demand::Idle))));
            assert!(held.iter().all(|held| count(held) > 0));
            assert!(pool.load().0 <= Pool::most_in_use(256));
        }
    }

    #[test]
    fn a_sibling_of_a_hoarder_borrows_enough_to_work_in_batches() {
        let group = Pool::new(256).group(1, None);
        let [slow, quick] = [(); 2].map(|()| group.member(Demand::Idle));
        let held = hoard(&slow);
        assert_eq!((count(&held), count(&hoard(&quick))), (256, 32));
    }

    #[test]
    fn under_a_ceiling_some_are_kept_for_idle_members() {
        let group = Pool::new(16).group(1, Some(16));
        let members = [(); 4].map(|()| group.member(Demand::Idle));
        assert_eq!(members.each_ref().map(hoard).each_ref().map(|held| count(held)), [14, 1, 1, 0]);
    }

    #[test]
    fn one_that_holds_nothing_is_next_in_line() {
        let group = Pool::new(1).group(1, Some(1));
        let [busy, newcomer] = [(); 2].map(|()| group.member(Demand::Idle));
        let held = take(&busy);
        let mut waiting = [&busy, &busy, &newcomer].map(|member| Box::pin(member.take(1)));
        assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));

        drop(held);
        drop((&mut waiting[0]).now_or_never().unwrap());

        assert!((&mut waiting[2]).now_or_never().is_some());
    }

    #[test]
    fn busy_groups_settle_at_the_ratio_of_their_weights() {
        let pool = Pool::new(120);
        let members = [3, 1].map(|weight| alone_in(&pool, weight, None));
        let mut held = [Vec::new(), Vec::new()];
        for turn in (0..2).cycle().take(40) {
            held[turn].clear();
            held[turn].extend(take(&members[turn]));
        }
        assert_eq!(held.map(|held| count(&held)), [60, 20]);
    }
}
