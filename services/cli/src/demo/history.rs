//! The five weeks before the demo starts, decided by the ledger's own rules at their own times.

use std::path::Path;

use anyhow::{Result, bail};
use fastrand::Rng;
use gpuledger_replay::Scribe;
use gpuledger_schema::*;
use serde_json::{Value, json};

use super::managers::{Managers, everything};
use super::{GRACE_SECONDS, OPERATOR, addressed, fleet, reader};

const DAYS: u32 = 35;
const ORDERS_A_DAY: u32 = 8;
/// On this day a tenant releases servers, and NVLink does not let go.
const LEAK_DAY: u32 = DAYS - 3;
const LEAKER: &str = "ember";
const SCHEDULER: Name = Name::constant("scheduler");

enum Orders {
    /// Up to so many servers of a model, each with so many GPUs.
    Servers(u32, &'static str, u32),
    Instances(&'static str),
    /// So many MiB of a model.
    Shares(u64, &'static str),
}

/// Each one's name, business, quota and habit.
const TENANTS: [(&str, &str, u32, Orders); 11] = [
    ("borealis", "Foundation models", 384, Orders::Servers(12, "H100", 8)),
    ("cobalt", "Code generation", 192, Orders::Servers(8, "H100", 8)),
    ("drift", "Autonomous driving", 160, Orders::Servers(4, "H100", 8)),
    ("ember", "Video generation", 288, Orders::Servers(18, "GB200", 4)),
    ("fathom", "Reasoning models", 180, Orders::Servers(9, "GB200", 4)),
    ("garnet", "Inference", 96, Orders::Servers(3, "H200", 8)),
    ("helix", "Protein folding", 64, Orders::Servers(2, "H200", 8)),
    ("isobar", "Weather forecasts", 112, Orders::Servers(4, "A100", 8)),
    ("juniper", "Fine-tuning", 32, Orders::Instances("A100_2x")),
    ("kestrel", "Notebooks", 12, Orders::Shares(11_500, "L40S")),
    ("lumen", "Speech", 12, Orders::Shares(23_000, "L40S")),
];

/// The day on which a GPU fails, its server and its slot.
const FAULTS: [(u32, &str, u16); 5] = [
    (6, "h100-011", 3),
    (14, "gb200-040", 2),
    (21, "h100-090", 7),
    (27, "a100-022", 5),
    (33, "gb200-141", 1),
];

struct History {
    scribe: Scribe,
    rng: Rng,
    managers: Managers,
}

/// Writes the log into an empty folder, and returns the managers as it leaves them.
pub(super) fn write(data: &Path) -> Result<Managers> {
    let start = Time::now().minus_seconds(DAYS * 86_400);
    let scribe = Scribe::begin_as(LedgerId(fastrand::u64(..)), Epoch(fastrand::u64(..)), data, start)?;
    let mut history = History { scribe, rng: Rng::with_seed(8), managers: Managers::default() };
    history.begin()?;
    for day in 0..DAYS {
        history.pass_until(start.plus_seconds(day * 86_400 + 60))?;
        history.morning(day)?;
        for _ in 0..ORDERS_A_DAY {
            history.scribe.pass(i64::from(history.rng.u32(600..80_000 / ORDERS_A_DAY)) * Time::SECOND)?;
            history.order(day)?;
        }
    }
    history.scribe.finish()?;
    Ok(history.managers)
}

impl History {
    fn begin(&mut self) -> Result<()> {
        self.run(
            OPERATOR,
            json!({"type": "createFabric", "planes": Plane::ALL, "graceSeconds": GRACE_SECONDS}),
        )?;
        let servers = fleet::servers(&mut self.rng);
        self.run(Name::constant("cmdb"), json!({"type": "sync", "source": "cmdb", "servers": servers}))?;
        let tenants = TENANTS.iter().map(|&(name, business, quota, _)| (name, business, quota));
        for (name, business, quota) in tenants.chain([("acme", "Yours to try things with", 256)]) {
            let tenant = json!({"type": "createTenant", "tenant": name, "description": business, "maxGpusAllowed": quota});
            self.run(OPERATOR, tenant)?;
        }
        Ok(())
    }

    fn morning(&mut self, day: u32) -> Result<()> {
        if FAULTS.iter().any(|fault| fault.0 == day) {
            let faults = FAULTS.iter().filter(|fault| fault.0 <= day);
            let servers = faults
                .map(|(_, name, slot)| json!({"name": name, "devices": [{"gpuId": slot, "healthy": false}]}));
            self.run(
                Name::constant("dcgm"),
                json!({"type": "sync", "source": "dcgm", "servers": Value::from_iter(servers)}),
            )?;
        }
        if day == DAYS - 2 {
            let reason = "the coolant sensor reads high";
            self.run(OPERATOR, json!({"type": "quarantine", "server": "gb200-144", "reason": reason}))?;
        }
        if day == LEAK_DAY {
            self.leak()?;
        }
        // Without an interval they are not live, so the hours between their reports raise no alarm.
        let now = self.scribe.now();
        let reports = self.managers.report(&reader(self.scribe.state(), now)?, now, None)?;
        reports.into_iter().try_for_each(|(source, report)| self.run(source, report))
    }

    fn leak(&mut self) -> Result<()> {
        let Some(allocation) = self.allocations(LEAKER)?.pop() else { bail!("{LEAKER} has nothing to leak") };
        let ports = allocation.holds.iter().filter(|hold| hold.plane == Some(Plane::Nvlink));
        self.managers.stick(&allocation.tenant, ports.take(4).cloned());
        self.release(&allocation)?;
        Ok(self.scribe.pass(300 * Time::SECOND)?)
    }

    /// A tenant asks for more or, if it cannot have that, gives something back.
    fn order(&mut self, day: u32) -> Result<()> {
        let (tenant, _, _, orders) = &TENANTS[self.rng.usize(..TENANTS.len())];
        if *tenant == LEAKER && day >= LEAK_DAY {
            // It could be granted the same servers again, which would end the leak.
            return Ok(());
        }
        let want = match *orders {
            Orders::Servers(most, model, gpus) => {
                json!({"gpus": gpus, "model": model, "serverCount": self.rng.u32(most.div_ceil(2)..=most)})
            }
            Orders::Instances(name) => json!({"instanceType": name}),
            Orders::Shares(mib, model) => {
                json!({"model": model, "devices": [{"resources": {"memoryMiB": mib}}]})
            }
        };
        let labels = json!({"job": format!("job-{}", self.scribe.state().seq())});
        let allocate = json!({"type": "allocate", "tenant": tenant, "want": want, "labels": labels});
        match self.execute(SCHEDULER, allocate)? {
            Answer::Refused(problem) if matches!(problem.code, Code::QuotaExceeded | Code::NoFit) => {
                let held = self.allocations(tenant)?;
                self.rng.choice(&held).map_or(Ok(()), |allocation| self.release(allocation))
            }
            answer => accepted(answer),
        }
    }

    fn allocations(&self, tenant: &str) -> Result<Vec<AllocationView>> {
        let ledger = reader(self.scribe.state(), self.scribe.now())?;
        Ok(ledger.allocations(&Query { tenant: Some(tenant.parse()?), ..everything() })?.items)
    }

    fn release(&mut self, AllocationView { tenant, id, .. }: &AllocationView) -> Result<()> {
        self.run(
            SCHEDULER,
            json!({"type": "release", "tenant": tenant, "allocation": id, "reason": "job finished"}),
        )
    }

    fn run(&mut self, actor: Name, fields: Value) -> Result<()> {
        accepted(self.execute(actor, fields)?)
    }

    fn execute(&mut self, actor: Name, fields: Value) -> Result<Answer> {
        Ok(self.scribe.send(&Caller::new(actor, Role::Operator), &addressed(fields))?)
    }

    fn pass_until(&mut self, end: Time) -> Result<()> {
        Ok(self.scribe.pass(end.micros() - self.scribe.now().micros())?)
    }
}

fn accepted(answer: Answer) -> Result<()> {
    match answer {
        Answer::Refused(problem) => Err(problem.into()),
        Answer::Done(_) => Ok(()),
    }
}
