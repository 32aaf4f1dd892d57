//! Serves a tenant only while no other runner serves it with another database or key prefix.
//!
//! Two databases would split the tenant's jobs, and each runner would miss the other's receipts. So
//! a runner first registers as claiming, and then looks for a conflicting registration: of two that
//! start at once, at least one sees the other.
//!
//! A runner on standby takes over when the conflicting runners have gone, which is how a tenant's
//! database is moved on purpose. A restart or a crash is no such move, so it first waits for them
//! to return. It never takes over while they have left jobs running, because those can be settled
//! only in the other database.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use redis::RedisResult;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    model::Name,
    store::{self, Fleet, Registration, Runner},
    tenant::Tenant,
    worker::{self, Worker},
};

/// A conflicting runner's death changes no key, so a runner on standby polls this often.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// How many polls a conflicting runner gets to identify its database before the conflict is reported.
const LOOKS_BEFORE_COMPLAINING: u32 = 2;
/// How long to wait for a conflicting runner that has gone to come back.
const RESTART: Duration = Duration::from_secs(10);
/// The timeout for best-effort steps, such as deregistering while Redis is unreachable.
const BRIEFLY: Duration = Duration::from_secs(2);

/// Registers this runner for the tenant, which keeps the tenant from being purged until [`leave`].
pub(super) async fn join(tenant: &Tenant, fleet: &Fleet) -> RedisResult<()> {
    store::registrations::add(&tenant.store, &fleet.id, &registration(tenant, false)).await
}

pub(super) async fn leave(tenants: &[Arc<Tenant>], fleet: &Fleet) {
    let deregistrations =
        tenants.iter().map(|tenant| store::registrations::remove(&tenant.store, &fleet.id));
    let _ = timeout(BRIEFLY, join_all(deregistrations)).await;
}

/// Runs the tenant's queues whenever no other runner conflicts. Returns after `stop`, when the
/// tenant's attempts have ended.
pub(super) async fn serve(
    tenant: Arc<Tenant>,
    fleet: Arc<Fleet>,
    worker: Arc<Worker>,
    stop: CancellationToken,
) {
    let (tasks, watch) = (TaskTracker::new(), store::registrations::watch(&tenant.store));
    let no_database = watch::Sender::new(None);
    let mut identity = tenant.database.as_ref().map_or(no_database.subscribe(), |it| it.identity());
    let (mut serving, mut looks): (Option<DropGuard>, u32) = (None, 0);
    let mut conflict_seen: Option<Instant> = None;
    let follow = async {
        loop {
            identity.mark_unchanged();
            match decide(&tenant, &fleet, serving.is_some(), conflict_seen).await {
                Ok(Decision::Serve) => {
                    (looks, conflict_seen) = (0, None);
                    report(&tenant, None);
                    serving.get_or_insert_with(|| {
                        let stop = stop.child_token();
                        tasks.spawn(worker::serve(worker.clone(), tenant.clone(), stop.clone()));
                        stop.drop_guard()
                    });
                    tokio::select! {
                        () = watch.changed(None) => continue,
                        _ = identity.changed() => continue,
                    }
                }
                Ok(Decision::StandBy(conflict)) => {
                    (serving, looks) = (None, looks + 1);
                    if let Some(conflict) = conflict.filter(|_| looks > LOOKS_BEFORE_COMPLAINING) {
                        conflict_seen = conflict.is_certain.then(Instant::now);
                        report(&tenant, Some(conflict.to_string()));
                    }
                }
                Ok(Decision::AwaitReturn) => {}
                Ok(Decision::JobsLeft) => report(&tenant, Some(JOBS_LEFT.into())),
                // An outage is logged where it is detected.
                Err(_) => {}
            }
            sleep(LOOK_AGAIN.mul_f64(0.5 + rand::random::<f64>())).await;
        }
    };
    stop.run_until_cancelled(follow).await;
    tasks.close();
    tasks.wait().await;
}

struct Conflict {
    runner: Runner,
    setting: &'static str,
    /// `false` while either database is unidentified, because two addresses may lead to the same one.
    is_certain: bool,
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { runner, setting, .. } = self;
        write!(
            out,
            "this runner disagrees with {runner} about the tenant's `{setting}`, and claims none of \
             its jobs: give every runner the same one"
        )
    }
}

enum Decision {
    Serve,
    /// Do not claim. Has the conflict, unless no conflicting runner is yet known to be alive.
    StandBy(Option<Conflict>),
    /// The conflicting runners have only just gone, and may be restarting.
    AwaitReturn,
    /// The conflicting runners have gone, and left jobs running.
    JobsLeft,
}

const JOBS_LEFT: &str = "this runner disagrees with one that has died with jobs running, whose \
     receipts are in the other database: start that runner again, or restart this one to take over";

async fn decide(
    tenant: &Tenant,
    fleet: &Fleet,
    is_serving: bool,
    conflict_seen: Option<Instant>,
) -> RedisResult<Decision> {
    let store = &tenant.store;
    let mut registered = store::registrations::all(store).await?;
    let own = registered.remove(&fleet.id);
    let unproven = |other: &Registration| other.difference(&registration(tenant, false)).is_some();
    if let Some(database) = tenant.database.as_ref().filter(|_| registered.values().any(unproven)) {
        let _ = timeout(BRIEFLY, database.refresh_identity()).await;
    }
    let register = async |claims: bool| {
        let wanted = registration(tenant, claims);
        match own.as_ref() == Some(&wanted) {
            true => Ok(()),
            false => store::registrations::add(store, &fleet.id, &wanted).await,
        }
    };
    if is_serving && own.as_ref().is_some_and(|own| own.claims) {
        return register(true).await.map(|()| Decision::Serve);
    }
    // Redis has lost the registrations, so wait for the runners that are serving to register again
    // first.
    if !is_serving && own.is_none() {
        register(false).await?;
        sleep(Fleet::HEARTBEAT).await;
        return Ok(Decision::StandBy(None));
    }
    if let decision @ Decision::StandBy(_) = find_conflict(tenant, fleet).await? {
        return register(false).await.map(|()| decision);
    }
    // If a runner with our settings is already claiming, the move is complete and there is no need
    // to wait.
    let agrees = |other: &Registration| other.claims && !unproven(other);
    if let Some(seen) = conflict_seen.filter(|_| !registered.values().any(agrees)) {
        if seen.elapsed() < RESTART {
            return Ok(Decision::AwaitReturn);
        } else if has_running_jobs(tenant).await? {
            return Ok(Decision::JobsLeft);
        }
    }
    register(true).await?;
    let decision = find_conflict(tenant, fleet).await?;
    if let Decision::StandBy(_) = decision {
        store::registrations::add(store, &fleet.id, &registration(tenant, false)).await?;
    }
    Ok(decision)
}

async fn has_running_jobs(tenant: &Tenant) -> RedisResult<bool> {
    for name in tenant.store.catalog().await?.keys().chain([&Name::transfers()]) {
        if store::status::counts(&tenant.store.queue(name)).await?.running > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Looks for a runner that claims the tenant with other settings. It also deletes the registrations
/// of dead runners, so that one which was only frozen must check again when it wakes.
async fn find_conflict(tenant: &Tenant, fleet: &Fleet) -> RedisResult<Decision> {
    let mut others = store::registrations::all(&tenant.store).await?;
    others.remove(&fleet.id);
    let alive = if others.is_empty() { Vec::new() } else { fleet.runners().await? };
    let own = registration(tenant, false);
    for (id, other) in others {
        match alive.iter().find(|runner| runner.id == id) {
            None if fleet.is_complete() => store::registrations::remove(&tenant.store, &id).await?,
            runner
                if other.claims
                    && let Some(setting) = other.difference(&own) =>
            {
                let is_certain = !other.is_unidentified() && !own.is_unidentified();
                let conflict =
                    runner.cloned().map(|runner| Conflict { runner, setting, is_certain });
                return Ok(Decision::StandBy(conflict));
            }
            _ => {}
        }
    }
    Ok(Decision::Serve)
}

fn registration(tenant: &Tenant, claims: bool) -> Registration {
    let database = tenant.database.as_ref();
    Registration {
        address: database.map(|database| database.address().into()),
        identity: database.and_then(|database| database.identity().borrow().clone()),
        key_prefix: tenant.keys().prefix().into(),
        claims,
    }
}

/// Logs the start and the end of a disagreement, and keeps it for `status`.
fn report(tenant: &Tenant, why: Option<String>) {
    if std::mem::replace(&mut *tenant.disagreement.lock().unwrap(), why.clone()) == why {
        return;
    }
    match why {
        Some(why) => tracing::error!(tenant = %tenant.name, "{why}"),
        None => {
            tracing::info!(tenant = %tenant.name, "no live runner disagrees; serving the tenant")
        }
    }
}
