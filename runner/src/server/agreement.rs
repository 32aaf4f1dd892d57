//! Serves a tenant only while no other runner serves it with another database or key prefix.
//!
//! Two databases would split its jobs between them, and hide each one's receipts from the other
//! runner. So a runner first registers that it claims, and then looks for rivals: of two that come at
//! once, at least one sees the other.
//!
//! The one that stands back takes over when its rivals have gone, which is how a tenant's database is
//! moved on purpose. A restart or a crash is no such move, so it waits for them to return, and never
//! takes over jobs that they left running: those can be settled only in the rivals' database.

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

/// A rival's death changes no key, so a runner that stands back looks again this often.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// Looks after which a rival has had the time to say what its database is.
const LOOKS_BEFORE_COMPLAINING: u32 = 2;
/// How long a rival that has gone is expected back.
const RESTART: Duration = Duration::from_secs(10);
/// For what can be done without, such as a farewell to a Redis that is away.
const BRIEFLY: Duration = Duration::from_secs(2);

/// Keeps the tenant from being purged, from now until [`leave`].
pub(super) async fn join(tenant: &Tenant, fleet: &Fleet) -> RedisResult<()> {
    store::registrations::add(&tenant.store, &fleet.id, &registration(tenant, false)).await
}

pub(super) async fn leave(tenants: &[Arc<Tenant>], fleet: &Fleet) {
    let deregistrations =
        tenants.iter().map(|tenant| store::registrations::remove(&tenant.store, &fleet.id));
    let _ = timeout(BRIEFLY, join_all(deregistrations)).await;
}

/// Returns after `stop`, when the tenant's attempts have ended.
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
    /// Otherwise the two may only have different ways to one database.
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
    /// With the rival, unless it is not yet known whether that is alive.
    StandBy(Option<Conflict>),
    /// The rivals have only just gone.
    AwaitReturn,
    /// They have gone, and left jobs running.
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
    // Redis has forgotten who serves the tenant, so whoever does must get to say so first.
    if !is_serving && own.is_none() {
        register(false).await?;
        sleep(Fleet::HEARTBEAT).await;
        return Ok(Decision::StandBy(None));
    }
    if let decision @ Decision::StandBy(_) = find_conflict(tenant, fleet).await? {
        return register(false).await.map(|()| decision);
    }
    // Once a runner that agrees has taken over, the move has been made.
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

/// Takes away the registrations of runners that have gone, so that one which wakes must ask again.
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
