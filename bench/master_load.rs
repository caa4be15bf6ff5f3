//! Protocol clients that finish every task at once, to load a master: `master_load JOB CLIENTS`.
//!
//! They keep to the worker's side of the protocol, heartbeats included, until the job ends.

use std::path::Path;
use std::time::Duration;

use marla_common::AttemptId;
use marla_common::contact::Contact;
use marla_common::core_time::CoreTime;
use marla_common::wire::{self, Admission, Finished, Hello, Progress, Pull, Reply, Status};
use marla_storage::job_dir::JobDir;
use marla_worker::Client;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);

async fn serve(contact: Contact, number: u64) -> Result<(), String> {
    let hello = Hello {
        release: wire::RELEASE.into(),
        name: format!("client{number}"),
        process: number,
        cores: 1,
        cores_given: true,
        processors: None,
        memory: 1 << 30,
        gpus: Default::default(),
        clock: 1.0,
        kernel: "none".into(),
        launched: None,
        build: Some(wire::Build::Masters),
    };
    let client = Client::connect(&contact, PATIENCE).await.map_err(|why| format!("connecting: {why:?}"))?;
    let Ok((Admission::Welcome(welcome), mut news)) = client.join(&hello).await else {
        return Err("not admitted".into());
    };
    let (mut seen, mut attempts) = (AttemptId::default(), Vec::new());
    for sequence in 1.. {
        let status = Status { sequence, seen, slots: 1, wants_task: true, attempts, ..Status::default() };
        let core_time = CoreTime { computing: sequence as f64 / 7000.0, ..CoreTime::default() };
        let pull = Pull {
            session: welcome.session,
            status,
            fired: Vec::new(),
            reads: Default::default(),
            core_time,
            usage: Default::default(),
            notes: Vec::new(),
        };
        let (orders, pull_within) = match client.pull(&pull, PATIENCE).await {
            Ok(Reply::Continue { orders, pull_within, .. }) => (orders, pull_within),
            Ok(Reply::JobOver) => break,
            other => return Err(format!("pulling: {other:?}")),
        };
        seen = orders.latest;
        // Every piece is empty, so the job ends with no output to assemble.
        attempts = orders
            .new
            .iter()
            .map(|assignment| Progress {
                attempt: assignment.attempt,
                finished: assignment
                    .units
                    .iter()
                    .map(|unit| Finished { unit, ..Finished::default() })
                    .collect(),
                ended: true,
                ..Progress::default()
            })
            .collect();
        if attempts.is_empty()
            && matches!(timeout(pull_within, news.next()).await, Ok(None | Some(wire::OVER)))
        {
            break;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, job, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: master_load JOB CLIENTS".into());
    };
    let mut contact = JobDir::find(Path::new(job)).read_contact()?.ok_or("the job is not running")?;
    contact.addresses.retain(|address| address.ip().is_loopback());
    let mut clients = JoinSet::new();
    for number in 0..count.parse()? {
        clients.spawn(serve(contact.clone(), number));
        // All share one core here, where real workers would each shake hands on their own.
        sleep(Duration::from_millis(1)).await;
    }
    while let Some(ended) = clients.join_next().await {
        ended??;
    }
    Ok(())
}
