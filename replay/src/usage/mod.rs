//! GPU-hours over a period. All sums are integers, and become hours only when they are shown.

mod allocations;
mod csv;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use gpuledger_domain::{Metered, State, Usage};
use gpuledger_schema::{
    AllocationId, Caller, Code, FabricName, GroupBy, Moment, Name, Page, Query, Refusal, TenantId,
    TenantName, Time, UsageView, bad_cursor,
};

pub use self::csv::usage_csv;
use crate::Past;
use crate::history::created_with_id;

/// Whose hours they are. A tenant that only a source knows has no id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Account {
    tenant: TenantName,
    id: Option<TenantId>,
}

/// What is to be added up.
struct Bill<'a> {
    fabric: &'a FabricName,
    /// Without one, every tenant.
    account: Option<Account>,
    from: Time,
    to: Time,
}

impl Bill<'_> {
    fn includes(&self, account: &Account) -> bool {
        self.account.as_ref().is_none_or(|only| only == account)
    }
}

/// In the order of the rows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    allocation: Option<AllocationId>,
    account: Account,
    model: Option<Name>,
}

type Lines = BTreeMap<Line, Usage>;

/// Where a page starts: so many rows into those of this allocation. It also pins the end of the period, so that
/// the pages of one that ends now add up.
#[derive(Clone, Copy)]
struct Cursor {
    to: Time,
    skip: u32,
    allocation: Option<AllocationId>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.to.micros(), self.skip)?;
        self.allocation.map_or(Ok(()), |allocation| write!(formatter, ".{allocation}"))
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let mut parts = text.splitn(3, '.');
        let mut parse = || {
            let (to, skip) = (Time::from_micros(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?);
            Some(Self { to, skip, allocation: parts.next().map(str::parse).transpose().ok()? })
        };
        parse().ok_or_else(bad_cursor)
    }
}

impl Past {
    /// At most `limit` rows of the usage over `[from, to)`, which by default is all of the log.
    pub fn usage(
        &self,
        caller: &Caller,
        fabric: &FabricName,
        query: &Query,
        limit: usize,
    ) -> Result<Page<UsageView>, Refusal> {
        let (present, now) = (self.ledger.state(), self.ledger.now());
        let account = self.account(&present, caller, fabric, query)?;
        let from = query.from.unwrap_or_default();
        if let Some(to) = query.to.filter(|&to| to < from) {
            return Err(Code::InvalidQuery.because(format!("to: {to} is before from, {from}")));
        }
        let first = Cursor { to: query.to.unwrap_or(now), skip: 0, allocation: None };
        let cursor = query.cursor.as_deref().map_or(Ok(first), str::parse)?;
        let to = cursor.to.min(now);
        let bill = Bill { fabric, account, from: from.min(to), to };

        let mut lines = if cursor.allocation.is_none() { self.metered(&bill)? } else { Lines::new() };
        let skip = cursor.skip as usize;
        if query.group_by == Some(GroupBy::Allocation) {
            // What is left belongs to no allocation.
            lines.values_mut().for_each(|usage| (usage.held, usage.unhealthy) = (0, 0));
            lines.retain(|_, usage| *usage != Usage::default());
            let room = (skip + limit + 1).saturating_sub(lines.len());
            lines.append(&mut self.allocated(&bill, cursor.allocation, room)?);
        }

        let next = lines.keys().enumerate().nth(skip + limit).map(|(index, next)| {
            let skip = lines.keys().take(index).filter(|line| line.allocation == next.allocation).count();
            Cursor { to, skip: skip as u32, allocation: next.allocation }.to_string()
        });
        let page = lines.into_iter().skip(skip).take(limit).filter(|(_, usage)| *usage != Usage::default());
        Ok(Page {
            items: page.map(view).collect(),
            next,
            seq: present.seq(),
            epoch: present.epoch(),
            reasons: None,
        })
    }

    /// The one tenant that was asked for, or to which the caller is confined.
    fn account(
        &self,
        present: &State,
        caller: &Caller,
        fabric: &FabricName,
        query: &Query,
    ) -> Result<Option<Account>, Refusal> {
        let reader = present.read(present.time(), caller, fabric)?;
        let own = caller.tenant.as_ref();
        let Some(asked) = query.tenant.as_ref().or(own.map(|own| &own.name)) else { return Ok(None) };
        Ok(Some(match created_with_id(&self.ledger, asked)? {
            Some((of, tenant, id)) if of == *fabric && own.is_none_or(|own| own.id == id) => {
                Account { tenant, id: Some(id) }
            }
            _ => Account { tenant: asked.clone(), id: reader.tenant_id(asked)? },
        }))
    }

    /// The difference between two readings of the meters, however long the period.
    fn metered(&self, bill: &Bill) -> Result<Lines, Refusal> {
        let read = |at| {
            let (state, _) = self.state_at(Moment::Time(at))?;
            let mut lines = Lines::new();
            for Metered { tenant, tenant_id: id, model, usage } in state.meters(bill.fabric, at) {
                let account = Account { tenant, id };
                if bill.includes(&account) {
                    *lines.entry(Line { allocation: None, account, model }).or_default() += usage;
                }
            }
            Ok::<_, Refusal>(lines)
        };
        let (before, mut lines) = (read(bill.from)?, read(bill.to)?);
        lines.retain(|line, usage| {
            *usage = *usage - before.get(line).copied().unwrap_or_default();
            *usage != Usage::default()
        });
        Ok(lines)
    }
}

fn view((Line { allocation, account, model }, usage): (Line, Usage)) -> UsageView {
    UsageView {
        tenant: account.tenant,
        tenant_id: account.id,
        allocation,
        model,
        gpu_hours: Usage::hours(usage.held),
        unhealthy_gpu_hours: Usage::hours(usage.unhealthy),
        leaked_gpu_hours: Usage::hours(usage.leaked),
        unused_gpu_hours: Usage::hours(usage.unused),
    }
}
