//! Workers joining, pulling and leaving.

use std::collections::BTreeMap;
use std::time::Duration;

use marla_common::NodeId;
use marla_common::cluster::EmulatedNode;
use marla_common::events::LogEvent;
use marla_common::options::{DEFAULT_WAIT, MOST_CORES};
use marla_common::text::{counted, size};
use marla_common::wire::{self, Admission, Build, Hello, Pull, Reply, Session, Welcome};
use marla_scheduler::Event;
use rand::Rng;
use tokio::sync::mpsc;

use crate::state::State;
use crate::timesheet::Timesheet;

/// A connected worker.
pub struct Link {
    serial: u64,
    pub hello: Hello,
    pub slots: u32,
    pub timesheet: Timesheet,
    news: mpsc::Sender<u8>,
    fired: BTreeMap<usize, u64>,
    local_bytes: u64,
}

impl Link {
    fn allocation(&self) -> Option<u32> {
        self.hello.launched.as_ref()?.allocation
    }

    /// Leaves room for `tell_over`. News that is dropped was already on its way.
    pub fn wake(&self) {
        if self.news.capacity() > 1 {
            let _ = self.news.try_send(wire::NEWS);
        }
    }

    pub fn tell_over(&self) {
        let _ = self.news.try_send(wire::OVER);
    }
}

impl State {
    /// `None` is no answer: the worker tries again.
    pub fn join(&mut self, hello: Hello, is_same_build: bool) -> Option<(Admission, mpsc::Receiver<u8>)> {
        let (news, receiver) = mpsc::channel(2);
        self.may_answer().then(|| (self.admit(hello, is_same_build, news), receiver))
    }

    fn admit(&mut self, hello: Hello, is_same_build: bool, news: mpsc::Sender<u8>) -> Admission {
        if hello.release != wire::RELEASE {
            (self.notify)(&format!(
                "refused {}: it runs marla {}, and this is {}",
                hello.name,
                hello.release,
                wire::RELEASE
            ));
            return Admission::OtherRelease(wire::RELEASE.into());
        }
        if !is_same_build {
            (self.notify)(&format!("refused {}: it runs another build of marla", hello.name));
            return Admission::OtherBuild;
        }
        if self.is_closing {
            return Admission::JobOver;
        }
        let node = self.node_id(&hello.name);
        if self.scheduler.is_banned(node) {
            (self.notify)(&format!("refused {}: it is blacklisted for this job", hello.name));
            self.no_longer_starting(&hello.name);
            return Admission::Blacklisted;
        }
        if self.links.get(&node).is_some_and(|link| link.hello.process != hello.process) {
            return Admission::NameTaken;
        }
        let planner = self.planner.clone();
        let options = &planner.job.options;
        let emulated = options.cluster.as_ref().and_then(|cluster| cluster.node(&hello.name));
        let cores = options.cores.filter(|_| !hello.cores_given).unwrap_or(hello.cores).clamp(1, MOST_CORES);
        let slots = options.slots(cores, hello.memory);
        let is_too_small = options.cores_per_run > Some(cores) || options.memory_per_run > Some(hello.memory);
        if is_too_small && !std::mem::replace(&mut self.has_warned_of_size, true) {
            let (name, cores, memory) = (&hello.name, counted(cores.into(), "core"), size(hello.memory));
            (self.notify)(&format!(
                "{name} has {cores} and {memory}, less than one run needs; such nodes run one at a time"
            ));
        }
        let capacity = emulated.map_or(f64::from(hello.cores) * hello.clock, EmulatedNode::capacity);
        let pace = emulated.map(|node| node.pace_with(slots));
        self.feed(Event::Joined { node, slots, capacity });
        self.log(LogEvent::Joined {
            node,
            cores,
            slots: (slots != cores).then_some(slots),
            kernel: hello.kernel.clone(),
            local: hello.build == Some(Build::Masters),
        });
        self.no_longer_starting(&hello.name);
        self.sessions += 1;
        self.open_streams += 1;
        let (timesheet, fired, local_bytes) = Default::default();
        let link = Link { serial: self.sessions, hello, slots, timesheet, news, fired, local_bytes };
        if let Some(allocation) = link.allocation() {
            self.allocations.entry(allocation).or_default().insert(node);
        }
        self.links.insert(node, link);
        self.wake_driver();
        Admission::Welcome(Welcome {
            job: planner.store.id,
            session: Session { node, serial: self.sessions },
            slots,
            shares_cursor: self.scheduler.shares_cursor(),
            wait: options.rules.wait.unwrap_or(DEFAULT_WAIT),
            flushes: self.flushes,
            pace,
        })
    }

    pub fn unlink(&mut self, node: NodeId) {
        self.log_timesheet(node);
        if let Some(allocation) = self.links.remove(&node).and_then(|link| link.allocation()) {
            self.allocations.entry(allocation).or_default().remove(&node);
        }
        self.injection.on_gone(&self.fold.current().nodes[node.index()].name);
    }

    fn is_current(&self, session: Session) -> bool {
        self.links.get(&session.node).is_some_and(|link| link.serial == session.serial)
    }

    pub fn on_closed(&mut self, session: Session) {
        self.open_streams -= 1;
        if self.is_current(session) {
            self.feed(Event::Disconnected { node: session.node });
        }
        self.wake_driver();
    }

    pub fn pull(&mut self, Pull { session, status, fired, local_bytes, core_time }: Pull) -> Option<Reply> {
        let loses = self.loses_request();
        if !self.may_answer() || loses && self.random.random() {
            return None;
        }
        let node = session.node;
        if self.is_current(session) {
            self.count_worker_totals(node, &fired, local_bytes);
            self.time_cores(node, core_time);
            self.links.entry(node).and_modify(|link| link.slots = status.slots);
            self.feed_from(Some(node), Event::Heard { node, status });
        }
        let reply = if self.is_closing {
            Reply::JobOver
        } else if self.is_current(session) {
            // A fault that waits for a share of the job needs to hear of progress in time.
            let soon =
                if self.injection.waits_for_progress() { Duration::from_millis(10) } else { Duration::MAX };
            let name = self.name(node).to_owned();
            let (faults, job_time) = (self.deliver_faults(&name), self.job_time());
            Reply::Continue {
                orders: self.scheduler.orders(node),
                faults,
                job_time,
                pull_within: self.scheduler.pull_interval().min(soon),
            }
        } else if node.index() < self.ids.len() && self.scheduler.is_banned(node) {
            Reply::Blacklisted
        } else {
            Reply::Unknown
        };
        Some(reply).filter(|_| !loses)
    }

    /// Workers send running totals, so that a repeated message counts once.
    fn count_worker_totals(&mut self, node: NodeId, fired: &[(usize, u64)], local_bytes: u64) {
        let Some(link) = self.links.get_mut(&node) else { return };
        let rise = |known: &mut u64, total: u64| {
            Some(total.saturating_sub(std::mem::replace(known, total.max(*known)))).filter(|&rise| rise > 0)
        };
        let mut news: Vec<_> = (fired.iter())
            .filter_map(|&(fault, total)| {
                Some(LogEvent::Fired { fault, times: rise(link.fired.entry(fault).or_default(), total)? })
            })
            .collect();
        news.extend(
            rise(&mut link.local_bytes, local_bytes).map(|bytes| LogEvent::ReadLocally { node, bytes }),
        );
        news.into_iter().for_each(|log_event| self.log(log_event));
    }
}
