//! A fabric that lags behind the ledger, loses reports and sometimes fails to let go.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use gpuledger_schema::*;
use serde_json::json;

use crate::ledger::Ledger;

const GRACE: i64 = 60;
const TENANTS: [&str; 3] = ["a", "b", "c"];
const SERVERS: [&str; 2] = ["s1", "s2"];

/// A tenant on a server's port.
type Member = (&'static str, &'static str, GpuId);

/// When, and whether these are to join or to leave.
type Order = (Time, bool, Vec<Member>);

/// How much of what it knows a source tells.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Detail {
    Ports,
    CountPerServer,
    Totals,
}

struct World {
    random: Rng,
    detail: Detail,
    /// Out of 100 releases, how many the fabric never carries out.
    stuck_percent: u8,
    ledger: Ledger,
    granted: BTreeSet<Member>,
    /// Each server carries out its orders in turn, at its own pace.
    orders: BTreeMap<&'static str, VecDeque<Order>>,
    members: BTreeSet<Member>,
    /// Reports on their way, which may overtake each other: when they arrive, and when they were listed.
    in_flight: Vec<(Time, Time, BTreeSet<Member>)>,
    /// What the latest report that the ledger took in showed.
    shown: BTreeSet<Member>,
    refused_as_withheld: u32,
}

impl World {
    fn new(seed: u64, detail: Detail, stuck_percent: u8) -> Self {
        let mut ledger = Ledger::new();
        ledger.must(
            json!({"type": "createFabric", "planes": ["compute", "infiniband"], "graceSeconds": GRACE}),
        );
        ledger.must(json!({"type": "sync", "source": "cmdb", "servers": SERVERS.map(|name| json!({"name": name, "gpus": 3}))}));
        TENANTS
            .iter()
            .for_each(|tenant| drop(ledger.must(json!({"type": "createTenant", "tenant": tenant}))));
        let (granted, orders, members, shown) = Default::default();
        let random = Rng::with_seed(seed);
        let mut world = Self {
            random,
            detail,
            stuck_percent,
            ledger,
            granted,
            orders,
            members,
            in_flight: Vec::new(),
            shown,
            refused_as_withheld: 0,
        };
        world.deliver(world.ledger.now, BTreeSet::new());
        world
    }

    fn run(&mut self) {
        for _ in 0..30 {
            let seconds = self.random.i64(1..20);
            self.pass(seconds);
            match self.random.u8(..6) {
                0..=1 => self.command(true),
                2..=3 => self.command(false),
                4 if self.random.bool() => {} // The report is lost.
                _ => {
                    let arrives = self.ledger.now.plus_seconds(self.random.i64(..).rem_euclid(40));
                    self.in_flight.push((arrives, self.ledger.now, self.members.clone()));
                }
            }
        }
        self.pass(2 * GRACE);
        self.deliver(self.ledger.now, self.members.clone());
    }

    fn pass(&mut self, seconds: i64) {
        self.ledger.pass(seconds * Time::SECOND);
        let now = self.ledger.now;
        for orders in self.orders.values_mut() {
            while let Some((_, join, members)) = orders.pop_front_if(|(due, ..)| *due <= now) {
                members.into_iter().for_each(|member| {
                    _ = if join { self.members.insert(member) } else { self.members.remove(&member) }
                });
            }
        }
        let arrived: Vec<_> = self.in_flight.extract_if(.., |(arrives, ..)| *arrives <= now).collect();
        arrived.into_iter().for_each(|(_, listed, members)| self.deliver(listed, members));
    }

    fn command(&mut self, join: bool) {
        let (tenant, server) = (self.random.choice(TENANTS).unwrap(), self.random.choice(SERVERS).unwrap());
        let count = self.random.usize(1..=3);
        let slots = self.random.choose_multiple(1..=3, count);
        let kind = if join { "assign" } else { "release" };
        let reply = match self
            .ledger
            .send(json!({"type": kind, "tenant": tenant, "servers": [server], "gpuIds": slots}))
        {
            Answer::Done(reply) => reply,
            Answer::Refused(problem) => {
                return self.refused_as_withheld += u32::from(problem.code == Code::Withheld);
            }
        };
        let mut members: Vec<Member> = reply
            .holds
            .unwrap()
            .iter()
            .flat_map(|hold| &hold.gpu_ids)
            .map(|&slot| (tenant, server, slot))
            .collect();
        for &member @ (_, _, slot) in &members {
            if join {
                let intruder = self
                    .shown
                    .iter()
                    .find(|&&(other, on, port)| other != tenant && (on, port) == (server, slot));
                assert!(
                    intruder.is_none() || self.detail != Detail::Ports,
                    "{member:?} was granted while {intruder:?} is shown"
                );
                self.granted.insert(member);
            } else {
                self.granted.remove(&member);
            }
        }
        members.retain(|_| join || self.random.u8(..100) >= self.stuck_percent);
        let due = self.ledger.now.plus_seconds(self.random.i64(0..GRACE));
        self.orders.entry(server).or_default().push_back((due, join, members));
    }

    fn deliver(&mut self, listed: Time, members: BTreeSet<Member>) {
        let tenants = TENANTS.map(|name| {
            let on = |server| members.iter().filter(move |&&(tenant, on, _)| (tenant, on) == (name, server)).map(|&(.., slot)| slot);
            match self.detail {
                Detail::Ports => json!({"name": name, "holds": SERVERS.map(|server| json!({"server": server, "plane": "infiniband", "gpuIds": on(server).collect::<Vec<_>>()}))}),
                Detail::CountPerServer => json!({"name": name, "holds": SERVERS.map(|server| json!({"server": server, "plane": "infiniband", "count": on(server).count()}))}),
                Detail::Totals => json!({"name": name, "counters": {"ufmAllocatedPorts": SERVERS.into_iter().flat_map(on).count()}}),
            }
        });
        let report = json!({"type": "sync", "source": "ufm", "observedAt": listed, "intervalSeconds": 3600, "sees": ["ufmAllocatedPorts"], "tenants": tenants});
        if !self.ledger.must(report).sync.unwrap().set_aside {
            self.shown = members;
        }
    }

    fn ever_opened(&self) -> Vec<&Event> {
        self.ledger
            .log
            .iter()
            .flat_map(|(_, entry)| entry.events())
            .filter(|event| matches!(event, Event::FindingOpened(_)))
            .collect()
    }
}

#[test]
fn a_fabric_that_is_only_slow_opens_no_finding() {
    let mut withheld = 0;
    for (seed, detail) in
        crate::seeds(1500).zip([Detail::Ports, Detail::CountPerServer, Detail::Totals].into_iter().cycle())
    {
        let mut world = World::new(seed, detail, 0);
        world.run();
        assert_eq!(world.ever_opened(), Vec::<&Event>::new(), "seed {seed}, {detail:?}");
        let fabric = world.ledger.read().fabric();
        assert_eq!(fabric.free_gpus + world.granted.len() as u64, 6, "seed {seed}: something stays withheld");
        withheld += world.refused_as_withheld;
    }
    assert!(withheld > 100, "the runs must race with the fabric");
}

#[test]
fn every_port_that_the_fabric_keeps_opens_a_finding_and_goes_to_nobody_else() {
    let mut planted = 0;
    for seed in crate::seeds(1500) {
        let mut world = World::new(seed, Detail::Ports, 30);
        world.run();
        let mut found = BTreeSet::new();
        for finding in world.ledger.open_findings() {
            assert!(finding.kind.is_leak(), "seed {seed}: {finding:?}");
            for hold in finding.evidence.unwrap().holds {
                found.extend(hold.gpu_ids.iter().map(|&slot| {
                    (finding.tenant.clone().unwrap().to_string(), hold.server.to_string(), slot)
                }));
            }
        }
        let leaked = world
            .members
            .difference(&world.granted)
            .map(|&(tenant, server, slot)| (tenant.to_owned(), server.to_owned(), slot));
        assert_eq!(found, leaked.collect(), "seed {seed}");
        planted += found.len();
    }
    assert!(planted > 100, "the runs must plant leaks");
}
