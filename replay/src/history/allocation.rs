//! An allocation that has ended, pieced together from its events.

use gpuledger_domain::may_see;
use gpuledger_schema::{
    AllocationId, AllocationView, Caller, Event, EventView, FabricName, Grant, Query, Refusal, Released, Seq,
    Terms, limits,
};

use super::event_at;
use super::tenant::TenantFilter;
use crate::Past;

impl Past {
    /// The allocation, if it had ended by `seq` and the caller may see it.
    pub fn ended_allocation(
        &self,
        caller: &Caller,
        fabric: &FabricName,
        id: AllocationId,
        seq: Seq,
    ) -> Result<Option<AllocationView>, Refusal> {
        let first = event_at(&self.ledger, id.seq())?;
        let first =
            first.filter(|first| first.fabric == *fabric && may_see(caller, fabric, first.seq, &first.event));
        let Some(EventView { at, event: Event::Allocated(grant) | Event::Assigned(grant), .. }) = first
        else {
            return Ok(None);
        };
        let Grant { tenant, allocation, holds, terms } = grant;
        let Terms { labels, expires_at, membership, adopted_from } = Terms::clone(&terms);
        let mut view = AllocationView {
            id,
            tenant,
            holds: holds.into_vec(),
            labels,
            membership,
            adopted_from,
            created_at: at,
            expires_at,
            ended_at: None,
        };

        let everyone = TenantFilter::of_all_named(view.tenant.clone());
        let mut history = self.sift(caller, &Query::new(), vec![Box::new(everyone)], Some(id.seq()))?;
        while allocation == id && !history.has_passed(seq) {
            for later in
                history.read(limits::DEFAULT_PAGE_ITEMS)?.into_iter().filter(|later| later.seq <= seq)
            {
                match later.event {
                    Event::Allocated(grant) | Event::Assigned(grant) if grant.allocation == id => {
                        view.holds.extend(grant.holds);
                    }
                    Event::Renewed { allocation, expires_at, .. } if allocation == id => {
                        view.expires_at = Some(expires_at);
                    }
                    Event::Released(Released { allocation, ended: true, .. }) if allocation == id => {
                        return Ok(Some(AllocationView { ended_at: Some(later.at), ..view }));
                    }
                    _ => {}
                }
            }
        }
        Ok(None)
    }
}
