//! Puts a runner together, and takes it down.

mod agreement;
mod data_dir;
mod doctor;
mod dry_run;
mod heartbeat;
mod supervisor;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Handle},
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::{
    data_dir::DataDir,
    doctor::{Finding, Severity, diagnose},
    dry_run::{DryRunRequest, Input, start_dry_run},
};
use self::{heartbeat::Heartbeat, supervisor::Supervisor};
use crate::{
    api::{self, Api, Spool},
    config::{Config, Secret},
    deploy::{Cache, Deployer},
    redis::{Address, Embedded, Profile, Redis, is_at_client_limit, is_outage},
    sandbox::Sandbox,
    store::{self, Components, Fleet, Registry},
    tenant::Tenants,
    worker::Worker,
};

/// How long a runner waits at its start for a Redis that may be starting too.
const REDIS_START: Duration = Duration::from_secs(5);
/// How long HTTP requests get to finish at shutdown, after the last attempt has ended.
const LAST_REQUESTS: Duration = Duration::from_secs(5);

pub struct Options {
    pub config: Option<PathBuf>,
    pub listen: Option<String>,
    pub data_dir: DataDir,
    pub admin_token: Option<Secret>,
}

impl Options {
    pub fn load(&self) -> Result<Config> {
        Config::load(self.config.as_deref(), self.data_dir.path())
    }
}

/// Serves until SIGTERM or SIGINT.
pub fn run(options: &Options) -> Result<()> {
    let config = options.load()?;
    let _lock = options.data_dir.lock()?;
    options.data_dir.note_config(options.config.as_deref())?;
    // Each loaded handler and each connection holds a file, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let cores = std::thread::available_parallelism()?.get();
    let runtime = |name: &str, threads: usize| {
        Builder::new_multi_thread().worker_threads(threads).thread_name(name).enable_all().build()
    };
    // Claims, renewals and the API have threads of their own, which no guest can occupy.
    let (control, guests) = (runtime("control", cores.div_ceil(4))?, runtime("guest", cores)?);
    let served = control.block_on(with_redis(options, config, guests.handle()));
    guests.shutdown_background();
    control.shutdown_background();
    served
}

async fn with_redis(options: &Options, config: Config, guests: &Handle) -> Result<()> {
    let signals = Signals::listen()?;
    let address = options.listen.as_deref().unwrap_or(config.listen.expose());
    let listener = TcpListener::bind(address).await.with_context(|| {
        format!("cannot listen on {address} (choose another address with --listen)")
    })?;
    if let Some(url) = &config.redis {
        let redis = Redis::new(Address::parse(url.expose())?);
        return serve(options, config, redis, listener, signals, guests).await;
    }
    let mut embedded = Embedded::start(options.data_dir.path()).await?;
    let redis = Redis::new(embedded.address());
    let served = tokio::select! {
        served = serve(options, config, redis, listener, signals, guests) => served,
        Err(error) = embedded.supervise() => return Err(error),
    };
    embedded.stop().await.and(served)
}

async fn serve(
    options: &Options,
    config: Config,
    redis: Arc<Redis>,
    listener: TcpListener,
    mut signals: Signals,
    guests: &Handle,
) -> Result<()> {
    check_redis(&redis).await?.inspect(|warning| tracing::warn!("{warning}"));
    let registry = Arc::new(Registry::open(redis.clone()).await?);
    check_commands(&registry, &config).await?;
    registry.remember(options.data_dir.prefixes()?);
    let components = Arc::new(Components::new(redis.clone()));
    let sandbox = Sandbox::new(Worker::most_instances(config.concurrency), config.max_stack)?;
    let cache = Arc::new(Cache::new(sandbox, components.clone(), options.data_dir.compiled())?);
    let fleet = Arc::new(Fleet::new(redis.clone()));
    let worker =
        Worker::new(cache.clone(), guests, config.concurrency, config.lease.0, fleet.layout());
    let tenants = Arc::new(Tenants::default());
    let (draining, closing) = (CancellationToken::new(), CancellationToken::new());
    let api = Api {
        admin_token: options
            .admin_token
            .clone()
            .map_or_else(|| options.data_dir.admin_token(), Ok)?,
        redis: redis.clone(),
        registry: registry.clone(),
        fleet: fleet.clone(),
        worker: worker.clone(),
        tenants: tenants.clone(),
        deployer: Deployer::new(components, cache.clone(), fleet.clone()),
        spool: Spool::new(options.data_dir.path().into()),
        draining: draining.clone(),
        closing: closing.clone(),
    };

    let heartbeat =
        Heartbeat::start(fleet.clone(), worker.clone(), draining.clone(), &options.data_dir)
            .await?;
    let mut supervisor = Supervisor::new(registry.clone(), fleet, worker, tenants.clone());
    if let Err(error) = supervisor.apply(config.tenants.clone()).await {
        heartbeat.stop().await;
        return Err(error);
    }
    let _chores = [
        tokio::spawn(supervisor::follow_prefixes(registry, tenants, options.data_dir.clone())),
        tokio::spawn(cache.follow_purges()),
        tokio::spawn(redis.clone().keep_alive()),
    ]
    .map(AbortOnDropHandle::new);
    let url = options.data_dir.announce(listener.local_addr()?)?;
    let http = tokio::spawn(api::serve(listener, api::router(api), closing.clone()));
    tracing::info!(url, redis = redis.place(), pid = std::process::id(), "ready");

    while signals.reload_or_stop().await {
        match reload(options, &config, &mut supervisor).await {
            Ok(()) => tracing::info!("the configuration is reloaded"),
            Err(error) => tracing::error!("the old configuration stays in force: {error:#}"),
        }
    }

    tracing::info!("stopping: running attempts finish first; signal again to abandon them");
    draining.cancel();
    tokio::select! {
        () = supervisor.drain() => {}
        () = signals.stop() => bail!("stopped before every attempt had ended; other runners settle them"),
    }
    closing.cancel();
    heartbeat.stop().await;
    let _ = timeout(LAST_REQUESTS, http).await;
    Ok(())
}

/// Refuses a Redis that cannot keep jobs. Returns a warning if a crash of Redis would lose data.
async fn check_redis(redis: &Redis) -> Result<Option<&'static str>> {
    let start = Instant::now();
    loop {
        match redis.jobs.ping().await {
            Ok(()) => break,
            Err(error) if error.code() == Some("LOADING") => {}
            Err(error)
                if (error.is_io_error() || is_at_client_limit(&error))
                    && start.elapsed() < REDIS_START => {}
            Err(error) => bail!(redis.explain(&error)),
        }
        sleep(Duration::from_millis(50)).await;
    }
    let mut durability_warning = None;
    for shard in redis.shards().await? {
        let profile = Profile::read(&shard).await;
        let profile = profile.map_err(|error| anyhow!(shard.explain(&error)))?;
        profile.check()?;
        durability_warning = durability_warning.or(profile.durability_warning());
    }
    Ok(durability_warning)
}

/// Refuses a Redis that forbids a command that the runner needs.
async fn check_commands(registry: &Registry, config: &Config) -> Result<()> {
    for store in registry.one_store_per_primary(&config.tenants).await? {
        let forbidden = match store::permissions::try_commands(&store).await {
            Ok(forbidden) => forbidden,
            // Redis accepts no writes at present, so the test cannot run, but neither can a claim.
            Err(error) if is_outage(&error) => continue,
            Err(error) => bail!(store.redis().explain(&error)),
        };
        forbidden.check()?;
        for (command, effect) in forbidden.optional {
            tracing::info!("Redis forbids {command}, so {effect}");
        }
    }
    Ok(())
}

async fn reload(options: &Options, running: &Config, supervisor: &mut Supervisor) -> Result<()> {
    let config = options.load()?;
    if let Some(setting) = running.needs_restart_for(&config) {
        bail!("`{setting}` changes only with a restart");
    }
    supervisor.apply(config.tenants).await
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for a signal. Returns `true` for SIGHUP, which reloads, and `false` for one that stops.
    async fn reload_or_stop(&mut self) -> bool {
        tokio::select! {
            _ = self.hangup.recv() => true,
            _ = self.terminate.recv() => false,
            _ = self.interrupt.recv() => false,
        }
    }

    async fn stop(&mut self) {
        while self.reload_or_stop().await {}
    }
}
