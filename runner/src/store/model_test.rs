//! Random enqueues, replaces, cancels, failures and lost leases against the real scripts, beside a
//! plain model of what the docs promise.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use redis::Cmd;

use super::*;
use crate::{
    model::{Charge, Due, Effects, Flags, JobId, Name, NewJob, Next, Nonce, Record, State},
    redis::{Embedded, Redis},
};

const SEEDS: usize = 9;
const STEPS: usize = 600;

struct Job {
    spec: NewJob,
    state: State,
    arrival: usize,
    /// The job has been claimed, and so holds its lane until it ends.
    started: bool,
    marked: bool,
    lease: Option<(FencedId, Nonce)>,
    /// The copies that this job's ack may hand over to.
    prefetched: VecDeque<Prefetched>,
}

struct Model {
    queue: Queue,
    revision: Revision,
    concurrency: Option<u32>,
    random: StdRng,
    jobs: BTreeMap<JobId, Job>,
    keys: BTreeMap<String, JobId>,
    /// The fenced ids of attempts that are over. Acking one again must change nothing.
    stale: Vec<FencedId>,
    leases: Vec<Nonce>,
    clock: usize,
    done: u64,
    /// How many handovers were refused, and how many took place.
    handovers: [usize; 2],
}

impl Model {
    fn any(&mut self, state: State) -> Option<JobId> {
        self.jobs
            .iter()
            .filter(|(_, job)| job.state == state)
            .map(|(&id, _)| id)
            .choose(&mut self.random)
    }

    fn count(&self, state: State) -> usize {
        self.jobs.values().filter(|job| job.state == state).count()
    }

    fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).unwrap()
    }

    fn line_up(&mut self, id: JobId) {
        let job = self.job(id);
        job.state = State::Waiting;
        if let Some(key) = job.spec.key.clone() {
            self.keys.entry(key).or_insert(id);
        }
    }

    fn end(&mut self, id: JobId, state: State) {
        let job = self.job(id);
        (job.state, job.started, job.marked) = (state, false, false);
        self.keys.retain(|_, holder| *holder != id);
    }

    /// Whether only a lack of free slots keeps the job from being claimed.
    fn is_eligible(&self, job: &Job) -> bool {
        let is_ready = |job: &Job| job.state == State::Waiting && job.spec.due == Due::NOW;
        let blocks = |other: &Job| {
            let same_lane = job.spec.lane.is_some() && other.spec.lane == job.spec.lane;
            let holds = other.started && (same_lane || self.concurrency == Some(1));
            holds || (same_lane && is_ready(other) && other.arrival < job.arrival)
        };
        is_ready(job) && (job.started || !self.jobs.values().any(blocks))
    }

    async fn enqueue(&mut self) {
        let random = &mut self.random;
        let mut label =
            |most: u32| random.random_bool(0.5).then(|| random.random_range(0..most).to_string());
        let spec = NewJob {
            key: label(6),
            lane: label(3),
            replace: random.random(),
            priority: random.random_range(-1..=1),
            due: if random.random_ratio(1, 8) { Due::AfterMs(3_600_000) } else { Due::NOW },
            ..NewJob::new(vec![0; if random.random_ratio(1, 10) { 5000 } else { 5 }])
        };
        let holder = spec.key.as_ref().and_then(|key| self.keys.get(key).copied());
        let existing = holder.filter(|id| self.jobs[id].state == State::Waiting);

        let Enqueued { id, status } =
            enqueue::add(&self.queue, std::slice::from_ref(&spec), None, u64::MAX).await.unwrap()
                [0];

        match existing {
            Some(existing) if !spec.replace => {
                return assert_eq!((status, id), (EnqueueStatus::Duplicate, existing));
            }
            Some(existing) => {
                assert_eq!(status, EnqueueStatus::Replaced);
                self.end(existing, State::Cancelled);
            }
            None => assert_eq!(status, EnqueueStatus::Queued),
        }
        self.keys.extend(spec.key.clone().map(|key| (key, id)));
        let job = Job {
            spec,
            state: State::Waiting,
            arrival: self.clock,
            started: false,
            marked: false,
            lease: None,
            prefetched: VecDeque::new(),
        };
        self.jobs.insert(id, job);
    }

    async fn claim(&mut self) {
        let (token, slots, revision) =
            (self.random.random(), self.random.random_range(1..6), self.revision.clone());
        let (lease, concurrency) = (Duration::from_secs(3600), self.concurrency);
        let claim = Claim {
            revision: &revision,
            token,
            slots,
            lease,
            version: Some(1),
            canary: None,
            concurrency,
            interval: None,
            redis_sources: &[],
            backlog_limit: u64::MAX,
            prefetch: 3,
        };
        let batch = claim::take(&self.queue, &claim).await.unwrap().unwrap();
        let has_slots_left = batch.jobs.len() < slots;
        self.leases.push(token);

        for ClaimedJob { record, prefetched, .. } in batch.jobs {
            let (id, job) = (record.id, &self.jobs[&record.id]);
            if record.flags.has(Flags::IN_DOUBT) {
                assert!(
                    job.state == State::Running && job.lease.is_none(),
                    "a live lease was taken over"
                );
            } else {
                self.assert_in_turn(job, |other| other.spec.lane.is_none());
            }
            self.start(FencedId { id, fence: batch.fence }, token, prefetched.into());
        }
        let (running, limit) =
            (self.count(State::Running), concurrency.unwrap_or(u32::MAX) as usize);
        assert!(running <= limit);
        if has_slots_left && running < limit {
            assert!(!self.jobs.values().any(|job| self.is_eligible(job)), "a job was left behind");
        }
    }

    /// No eligible one of the job's `rivals` may be before it.
    fn assert_in_turn(&self, job: &Job, rivals: impl Fn(&Job) -> bool) {
        assert!(self.is_eligible(job), "a job was started out of turn");
        let place = |job: &Job| (-job.spec.priority, job.arrival);
        let ahead =
            |other: &Job| rivals(other) && self.is_eligible(other) && place(other) < place(job);
        assert!(job.started || !self.jobs.values().any(ahead), "a job was overtaken");
    }

    fn start(&mut self, fenced_id: FencedId, token: Nonce, prefetched: VecDeque<Prefetched>) {
        let job = self.job(fenced_id.id);
        (job.state, job.started, job.lease, job.prefetched) =
            (State::Running, true, Some((fenced_id, token)), prefetched);
    }

    /// Returns whether the handover took place.
    async fn ack(
        &self,
        fenced_id: FencedId,
        next: Option<Next>,
        handover: Option<Handover>,
    ) -> bool {
        if let Some(next) = next {
            let job = Failed { fenced_id, next, report: b"{}\n".into() };
            ack::fail(&self.queue, &[job]).await.unwrap();
            return false;
        }
        let job = [Completed {
            holds_secret: false,
            fenced_id,
            version: 1,
            took: Duration::ZERO,
            effects: Effects::default(),
            report: Vec::new(),
            handover,
        }];
        let first = ack::complete(&self.queue, &job, &[]).await.unwrap();
        let repeated = ack::complete(&self.queue, &job, &[]).await.unwrap();
        assert_eq!((first.blocked, &first.handed_over), (vec![], &repeated.handed_over));
        first.handed_over == [0]
    }

    async fn finish(&mut self, next: Option<Next>) {
        let Some(id) = self.any(State::Running) else { return };
        let Some((fenced_id, token)) = self.job(id).lease.take() else { return };
        let mut line = std::mem::take(&mut self.job(id).prefetched);
        let follower = line.pop_front().filter(|_| next.is_none());
        let handover = follower.as_ref().map(|it| it.handover.clone());
        let is_handed_over = self.ack(fenced_id, next, handover).await;
        self.stale.push(fenced_id);
        match next {
            None => {
                self.end(id, State::Done);
                self.done += 1;
            }
            Some(_) if self.jobs[&id].marked => self.end(id, State::Cancelled),
            Some(Next::Dead) => self.end(id, State::Dead),
            Some(Next::Requeue { .. }) => self.line_up(id),
        }
        let Some(Prefetched { record: Record { id, .. }, .. }) = follower else { return };
        self.handovers[usize::from(is_handed_over)] += 1;
        if is_handed_over {
            let has_rivals = self.concurrency == Some(1);
            self.assert_in_turn(&self.jobs[&id], |other| has_rivals && other.spec.lane.is_none());
            self.start(FencedId { id, ..fenced_id }, token, line);
        }
    }

    async fn lose_a_lease(&mut self) {
        let Some((_, token)) = self.any(State::Running).and_then(|id| self.jobs[&id].lease) else {
            return;
        };
        let expire = Cmd::zadd(&self.queue.keys.leases, &token[..], 0.5);
        self.queue.redis().jobs.query::<()>(&expire).await.unwrap();
        self.jobs.values_mut().for_each(|job| _ = job.lease.take_if(|(_, held)| *held == token));
    }

    async fn operate(&mut self, action: Action, state: State) {
        let Some(id) = self.any(state) else { return };
        assert!(
            operate::on_job(&self.queue, action, id, Condition::ANY).await.unwrap().is_success()
        );
        match (action, state) {
            (Action::Retry, _) => {
                self.job(id).arrival = self.clock;
                self.line_up(id);
            }
            (Action::Cancel, State::Running) => self.job(id).marked = true,
            _ => self.end(id, State::Cancelled),
        }
    }

    async fn step(&mut self) {
        self.clock += 1;
        let again = Some(Next::Requeue { delay: Duration::ZERO, charge: Charge::Attempt });
        match self.random.random_range(0..24) {
            0..6 => self.enqueue().await,
            6..11 => self.claim().await,
            11..14 => self.finish(None).await,
            14 | 15 => self.finish(again).await,
            16 => self.finish(Some(Next::Dead)).await,
            17 => self.lose_a_lease().await,
            18 => self.operate(Action::Cancel, State::Waiting).await,
            19 => self.operate(Action::Cancel, State::Running).await,
            20 => self.operate(Action::Purge, State::Waiting).await,
            21 => self.operate(Action::Retry, State::Dead).await,
            repeat => {
                if let Some(&fenced_id) = self.stale.iter().choose(&mut self.random) {
                    self.ack(fenced_id, again.filter(|_| repeat == 22), None).await;
                }
            }
        }
        let counts = status::counts(&self.queue).await.unwrap();
        let expected =
            [State::Waiting, State::Running, State::Dead].map(|state| self.count(state) as u64);
        assert_eq!(
            ([counts.waiting, counts.running, counts.dead], counts.done),
            (expected, self.done)
        );
    }

    async fn drain(&mut self) {
        while self.count(State::Running) > 0 || self.jobs.values().any(|job| self.is_eligible(job))
        {
            self.claim().await;
            self.finish(None).await;
        }
        for state in [State::Waiting, State::Dead] {
            assert_eq!(
                operate::on_all(&self.queue, Action::Purge, state, None, usize::MAX).await.unwrap(),
                self.count(state) as u64
            );
        }
        ack::complete(&self.queue, &[], &self.leases).await.unwrap();
        for key in &self.queue.keys.all()[..9] {
            assert!(
                !self.queue.redis().jobs.query::<bool>(&Cmd::exists(key)).await.unwrap(),
                "{key} is left over"
            );
        }
    }
}

#[tokio::test]
async fn the_scripts_agree_with_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let server = Embedded::start(folder.path()).await.unwrap();
    let redis = Redis::new(server.address());
    redis.jobs.query::<()>(redis::cmd("CONFIG").arg(("SET", "appendonly", "no"))).await.unwrap();
    let store =
        Registry::open(redis).await.unwrap().register(&Name::default_tenant(), "").await.unwrap();

    let mut handovers = [0, 0];
    for seed in (crate::seed()..).take(SEEDS) {
        println!("seed {seed}");
        let queue = store.queue(&seed.to_string().parse().unwrap());
        assert!(
            deployment::publish(
                &queue,
                &Revision::default(),
                &Deployment { active: Some(1), ..Deployment::default() },
                None
            )
            .await
            .unwrap()
        );
        layout::raise_queue(&queue).await.unwrap();
        let mut model = Model {
            revision: deployment::read(&queue).await.unwrap().0,
            queue,
            concurrency: [None, Some(1), Some(3)][seed as usize % 3],
            random: StdRng::seed_from_u64(seed),
            jobs: BTreeMap::new(),
            keys: BTreeMap::new(),
            stale: Vec::new(),
            leases: Vec::new(),
            clock: 0,
            done: 0,
            handovers: [0, 0],
        };
        for _ in 0..STEPS {
            model.step().await;
        }
        model.drain().await;
        assert!(model.done > 10);
        handovers = [0, 1].map(|n| handovers[n] + model.handovers[n]);
    }
    assert!(handovers.iter().all(|&count| count > 0), "{handovers:?}");
}
