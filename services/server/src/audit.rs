//! Reading the past. All that is not a route here blocks.

use gpuledger_domain::{State, may_see};
use gpuledger_engine::{Events, Ledger};
use gpuledger_schema::*;

use crate::Route;

pub(crate) fn routes() -> Vec<Route> {
    Vec::new()
}

/// The state at a past moment, and the time as of which its views are shown.
pub(crate) fn state_at(ledger: &Ledger, at: Moment) -> Result<(State, Time), Refusal> {
    let state = gpuledger_engine::state_at(ledger.store(), at)?;
    let then = match at {
        Moment::Time(time) => time.min(ledger.now()),
        Moment::Seq(_) => state.time(),
    };
    Ok((state, then))
}

/// The events that a caller may see and a query's filters keep, in order.
pub(crate) struct History {
    events: Events,
    caller: Caller,
    query: Query,
    /// Where the query's `uuid` or `guid` is.
    slots: Option<Vec<(FabricName, ServerName, Option<GpuId>)>>,
    over: bool,
}

impl History {
    pub(crate) fn new(ledger: &Ledger, caller: &Caller, query: Query, after: Seq) -> Result<Self, Refusal> {
        let slots =
            (query.uuid.is_some() || query.guid.is_some()).then(|| slots(&ledger.state(), caller, &query));
        Ok(Self {
            events: ledger.events(after),
            caller: caller.clone(),
            slots: slots.transpose()?,
            query,
            over: false,
        })
    }

    /// At most `limit` events. The work is bounded, so it may return none before the end of the log.
    pub(crate) fn read(&mut self, limit: usize) -> Result<Vec<EventView>, Refusal> {
        let Self { events, caller, query, slots, over } = self;
        let mut found = events.read(limit, |fabric: &FabricName, seq, event: &Event| {
            let mut slots = slots.as_ref().map(|slots| slots.iter().filter(|(of, ..)| of == fabric));
            may_see(caller, fabric, seq, event)
                && query.fabric.as_ref().is_none_or(|wanted| wanted == fabric)
                && query.tenant.as_ref().is_none_or(|wanted| event.tenant() == Some(wanted))
                && query.server.as_ref().is_none_or(|wanted| touches(event, wanted, None))
                && slots
                    .as_mut()
                    .is_none_or(|slots| slots.any(|(_, server, slot)| touches(event, server, *slot)))
        })?;
        *over |= found.last().zip(query.to).is_some_and(|(last, to)| last.at >= to);
        found.retain(|event| {
            query.from.is_none_or(|from| event.at >= from) && query.to.is_none_or(|to| event.at < to)
        });
        Ok(found)
    }

    /// The last event that was looked at.
    pub(crate) fn position(&self) -> Seq {
        self.events.position()
    }

    /// Whether no later event can match.
    pub(crate) fn is_over(&self) -> bool {
        self.over
    }
}

fn slots(
    state: &State,
    caller: &Caller,
    query: &Query,
) -> Result<Vec<(FabricName, ServerName, Option<GpuId>)>, Refusal> {
    let all = Query { limit: Some(limits::PAGE_ITEMS), ..Query::default() };
    let mut slots = Vec::new();
    for FabricView { name, .. } in state.fabrics(state.time(), caller, &all)?.items {
        let fabric = state.read(state.time(), caller, &name)?;
        if query.uuid.is_some() {
            let devices =
                fabric.devices(&Query { uuid: query.uuid.clone(), ..all.clone() })?.items.into_iter();
            let devices = devices.filter(|device| query.guid.is_none() || device.port_guid == query.guid);
            slots.extend(devices.map(|device| (name.clone(), device.server, device.gpu_id)));
        } else {
            let ports = fabric.ports(&Query { guid: query.guid, ..all.clone() })?.items;
            slots.extend(ports.into_iter().map(|port| (name.clone(), port.server, port.gpu_id)));
        }
    }
    Ok(slots)
}

fn touches(event: &Event, server: &ServerName, slot: Option<GpuId>) -> bool {
    if let Some(slot) = slot.filter(|_| !event.holds().is_empty()) {
        return event.holds().iter().any(|hold| hold.server == *server && hold.gpu_ids.contains(&slot));
    }
    let mut touched = false;
    event.each_server(|named| touched |= named == server);
    touched
}

/// An allocation that had ended by `state`, if the caller may see it.
pub(crate) fn ended_allocation(
    ledger: &Ledger,
    state: &State,
    caller: &Caller,
    fabric: &FabricName,
    id: AllocationId,
) -> Result<Option<AllocationView>, Refusal> {
    let mut events = ledger.events(id.seq().saturating_sub(1));
    let mut view = None;
    while events.position() < state.seq() {
        let own = events.read(limits::DEFAULT_PAGE_ITEMS, |of: &FabricName, seq, event: &Event| {
            let (Event::Allocated(Grant { allocation, .. })
            | Event::Assigned(Grant { allocation, .. })
            | Event::Released(Released { allocation, .. })
            | Event::Renewed { allocation, .. }) = event
            else {
                return false;
            };
            *allocation == id && of == fabric && seq <= state.seq() && may_see(caller, of, seq, event)
        })?;
        for EventView { at, event, .. } in own {
            match (event, &mut view) {
                (
                    Event::Allocated(Grant { tenant, holds, terms, .. })
                    | Event::Assigned(Grant { tenant, holds, terms, .. }),
                    view,
                ) => {
                    let Terms { labels, expires_at, membership, adopted_from } = terms;
                    let new = AllocationView {
                        id,
                        tenant,
                        holds: Vec::new(),
                        labels,
                        membership,
                        adopted_from,
                        created_at: at,
                        expires_at,
                        ended_at: None,
                    };
                    view.get_or_insert(new).holds.extend(holds);
                }
                (Event::Renewed { expires_at, .. }, Some(view)) => view.expires_at = Some(expires_at),
                (Event::Released(Released { ended: true, .. }), view) => {
                    return Ok(view.take().map(|view| AllocationView { ended_at: Some(at), ..view }));
                }
                _ => {}
            }
        }
        if view.is_none() && events.position() >= id.seq() {
            break;
        }
    }
    Ok(None)
}
