//! PKeys, and the ids of NVLink partitions.

use gpuledger_schema::{Plane, Time};

use crate::state::{Fabric, TenantIx};

impl Fabric {
    pub(super) fn take_number(&mut self, at: Time, tenant: TenantIx, plane: Plane, number: u16, named: bool) {
        if let Some(former) = self.tenants[tenant].numbers[plane].replace(number) {
            self.pools[plane].give_back(at, former, tenant);
        }
        self.pools[plane].take(at, number, tenant, named);
    }

    /// The row keeps them until a namesake takes it, since a lagging source still uses them.
    pub(super) fn give_back_numbers(&mut self, at: Time, tenant: TenantIx) {
        for plane in self.planes().east_west().iter() {
            if let Some(number) = self.tenants[tenant].numbers[plane] {
                self.pools[plane].give_back(at, number, tenant);
            }
        }
    }
}
