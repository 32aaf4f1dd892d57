//! Who is granted how many permits, and who is next.
//!
//! A member may have the most that any of three rules allows, within its group's ceiling:
//!
//! 1. **Its share.** Beside other groups, one of average weight holds at most as many as it leaves
//!    free. A group's members that have a backlog split its permits evenly.
//! 2. **A loan.** While others still hold what they took when they were alone, a member that is below
//!    its share borrows from a reserve of a quarter of the pool's size.
//! 3. **Its first permit,** from a second such reserve, which nothing else can use up.
//!
//! A ceiling cannot be exceeded, so a group that has one keeps up to an eighth of it free for its
//! idle members instead.

use std::collections::VecDeque;

use slab::Slab;

/// What a member expects to ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    /// The member seldom asks, so no permit is kept free for it.
    Rare,
    /// The member may ask at any moment, so a group with a ceiling tries to keep a permit free for it.
    Idle,
    /// The member could use more permits than it holds.
    Backlog,
}

/// Who holds and who waits for a pool's permits. `R` is what the caller needs to answer a request.
pub(super) struct Ledger<R> {
    size: usize,
    held: usize,
    groups: Slab<Group>,
    members: Slab<Member<R>>,
    /// The members that have requests, in the order of their turns.
    line: Vec<usize>,
    total_weight: u64,
    /// The total weight of the groups in which a member has a backlog.
    backlog_weight: u64,
}

#[derive(Default)]
struct Group {
    weight: u64,
    ceiling: usize,
    held: usize,
    /// How many members hold nothing and may ask at any moment. `backlogs` counts those with a backlog.
    idle: usize,
    backlogs: usize,
}

struct Member<R> {
    group: usize,
    held: usize,
    demand: Demand,
    /// Waiting requests, oldest first, each with the most permits that it wants.
    requests: VecDeque<(R, usize)>,
}

impl<R> Member<R> {
    fn is_idle(&self) -> bool {
        self.held == 0 && self.demand != Demand::Rare
    }

    fn has_backlog(&self) -> bool {
        self.demand == Demand::Backlog
    }
}

impl Group {
    fn backlog_weight(&self) -> u64 {
        if self.backlogs > 0 { self.weight } else { 0 }
    }
}

fn reserve(size: usize) -> usize {
    size / 4
}

pub(super) fn most_in_use(size: usize) -> usize {
    size + 2 * reserve(size)
}

impl<R> Ledger<R> {
    pub fn new(size: usize) -> Self {
        let (groups, members, line) = (Slab::new(), Slab::new(), Vec::new());
        Self { size, held: 0, groups, members, line, total_weight: 0, backlog_weight: 0 }
    }

    pub fn load(&self) -> (usize, usize) {
        (self.held, self.size)
    }

    pub fn add_group(&mut self, weight: u32, ceiling: usize) -> usize {
        self.total_weight += u64::from(weight);
        self.groups.insert(Group { weight: weight.into(), ceiling, ..Group::default() })
    }

    /// Permits that are held beyond a lowered ceiling stay until they are freed.
    pub fn set_ceiling(&mut self, group: usize, ceiling: usize) {
        self.groups[group].ceiling = ceiling;
    }

    pub fn held_by(&self, group: usize) -> usize {
        self.groups[group].held
    }

    pub fn remove_group(&mut self, group: usize) {
        self.total_weight -= self.groups.remove(group).weight;
    }

    pub fn add_member(&mut self, group: usize, demand: Demand) -> usize {
        let member = Member { group, held: 0, demand: Demand::Rare, requests: VecDeque::new() };
        let id = self.members.insert(member);
        self.set_demand(id, demand);
        id
    }

    /// The member must hold no permits and have no waiting request.
    pub fn remove_member(&mut self, member: usize) {
        self.set_demand(member, Demand::Rare);
        self.members.remove(member);
    }

    pub fn set_demand(&mut self, member: usize, demand: Demand) {
        self.change(member, |member| member.demand = demand);
    }

    pub fn free(&mut self, member: usize, count: usize) {
        self.change(member, |member| member.held -= count);
    }

    pub fn request(&mut self, member: usize, most: usize, request: R) {
        if !self.is_waiting(member) {
            self.line.push(member);
        }
        self.members[member].requests.push_back((request, most));
    }

    pub fn has_requests(&self) -> bool {
        !self.line.is_empty()
    }

    pub fn is_waiting(&self, member: usize) -> bool {
        !self.members[member].requests.is_empty()
    }

    /// Serves a member that holds nothing, or else the one that holds the least in the group that holds
    /// the least for its weight. Slow jobs hold permits longer, so this shares time, not job counts.
    pub fn next_grant(&mut self) -> Option<(R, usize)> {
        let precedence = |id: usize| {
            let member = &self.members[id];
            let group = &self.groups[member.group];
            (member.held > 0, ((group.held as u64) << 20) / group.weight, member.held)
        };
        let eligible = self.line.iter().enumerate().filter(|&(_, &id)| self.allowance(id) > 0);
        let (place, _) = eligible.min_by_key(|&(_, &id)| precedence(id))?;
        let id = self.line.remove(place);
        let (request, most) = self.members[id].requests.pop_front()?;
        if self.is_waiting(id) {
            self.line.push(id);
        }
        let count = most.min(self.allowance(id));
        self.change(id, |member| member.held += count);
        Some((request, count))
    }

    /// How many more permits the member may take now.
    fn allowance(&self, member: usize) -> usize {
        let member = &self.members[member];
        let group = &self.groups[member.group];
        let first = usize::from(member.held == 0 && self.held < most_in_use(self.size));
        let idle_siblings = group.idle - usize::from(member.is_idle());
        let kept_free = idle_siblings.min(group.ceiling / 8);
        let under_ceiling = group.ceiling.saturating_sub(group.held);
        let wanted = self.share(member, group).max(self.loan(member, group));
        wanted.min(under_ceiling.saturating_sub(kept_free)).max(first).min(under_ceiling)
    }

    fn share(&self, member: &Member<R>, group: &Group) -> usize {
        let free = self.size.saturating_sub(self.held);
        let of_group = if self.groups.len() == 1 {
            self.size
        } else {
            let ratio = (group.weight * self.groups.len() as u64) as f64 / self.total_weight as f64;
            ((group.held + free) as f64 * ratio / (1.0 + ratio)) as usize
        };
        let own = split(of_group, member, group).saturating_sub(member.held);
        own.min(of_group.saturating_sub(group.held)).min(free)
    }

    /// How many more permits the member may borrow. It leaves as much of the reserve as it holds,
    /// for the next borrower.
    fn loan(&self, member: &Member<R>, group: &Group) -> usize {
        let rivals_weight = self.backlog_weight - group.backlog_weight();
        let of_group = self.size as u64 * group.weight / (group.weight + rivals_weight);
        let unlent = (self.size + reserve(self.size)).saturating_sub(self.held);
        let most = split(of_group as usize, member, group).min(reserve(self.size) / 2);
        most.min((unlent + member.held) / 2).saturating_sub(member.held)
    }

    /// Changes a member, and keeps the sums in step.
    fn change(&mut self, member: usize, change: impl FnOnce(&mut Member<R>)) {
        let member = &mut self.members[member];
        let group = &mut self.groups[member.group];
        let figures =
            |it: &Member<R>| (it.held, usize::from(it.is_idle()), usize::from(it.has_backlog()));
        let (before, weight_before) = (figures(member), group.backlog_weight());
        change(member);
        let (held, idle, backlog) = figures(member);
        self.held = self.held + held - before.0;
        group.held = group.held + held - before.0;
        group.idle = group.idle + idle - before.1;
        group.backlogs = group.backlogs + backlog - before.2;
        self.backlog_weight = self.backlog_weight + group.backlog_weight() - weight_before;
    }
}

/// A member's even part of what its group may hold.
fn split<R>(of_group: usize, member: &Member<R>, group: &Group) -> usize {
    of_group.min(group.ceiling).div_ceil(group.backlogs + usize::from(!member.has_backlog()))
}
