//! What the index is made of: for each key, the places of the events that concern it.

use bincode::config::standard;
use bincode::{Decode, Encode};
use gpuledger_schema::{Attachment, Event, FindingId, GpuId, Guid, Name, Seq, ServerName, TenantName};

/// It leaves out the fabric, which readers check on the event itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode)]
pub(crate) enum Key {
    Tenant(TenantName),
    /// Each creation of a tenant of this name.
    Namesakes(TenantName),
    Server(ServerName),
    /// The events that describe the server's devices.
    Inventory(ServerName),
    /// Each description of a device that has it.
    Uuid(Name),
    Guid(Guid),
    /// Each description of a server that has it.
    Alias(ServerName),
    /// The findings that open or change on the server.
    Disputes(ServerName),
    Closure(FindingId),
}

impl Key {
    /// Visits the keys of an event, perhaps more than once each.
    pub(crate) fn each_of(event: &Event, mut visit: impl FnMut(Self)) {
        event.tenant().into_iter().for_each(|tenant| visit(Self::Tenant(tenant.clone())));
        event.each_server(|server| visit(Self::Server(server.clone())));
        match event {
            Event::TenantCreated(profile) => visit(Self::Namesakes(profile.tenant.clone())),
            Event::ServerRetired { server } => visit(Self::Inventory(server.clone())),
            Event::ServerAdded(change) | Event::ServerChanged(change) => {
                visit(Self::Inventory(change.server.clone()));
                let aliases = change.facts.iter().flat_map(|facts| &facts.aliases);
                aliases.cloned().map(Self::Alias).for_each(&mut visit);
                for device in &change.devices {
                    device.uuid.clone().map(Self::Uuid).into_iter().for_each(&mut visit);
                    device.port_guid.map(Self::Guid).into_iter().for_each(&mut visit);
                }
            }
            Event::FindingOpened(_) | Event::FindingRevised(_) => {
                event.each_server(|server| visit(Self::Disputes(server.clone())));
            }
            Event::FindingClosed(closure) => visit(Self::Closure(closure.finding)),
            _ => {}
        }
    }
}

/// GPU slots, folded onto eight bits. It spares a GPU's history the reading of its neighbours' events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Slots(u8);

impl Slots {
    pub(crate) const ALL: Self = Self(u8::MAX);

    pub(crate) fn of(slots: impl IntoIterator<Item = GpuId>) -> Self {
        Self(slots.into_iter().fold(0, |bits, slot| bits | 1 << (slot % 8)))
    }

    /// Those that an event may concern.
    pub(crate) fn named_by(event: &Event) -> Self {
        let holds = event.holds();
        if holds.is_empty()
            || holds.iter().any(|hold| {
                hold.gpu_ids.is_empty()
                    || hold.attachment == Some(Attachment::Dedicated)
                    || !hold.absent_gpus.is_empty()
            })
        {
            return Self::ALL;
        }
        Self::of(holds.iter().flat_map(|hold| hold.gpu_ids.iter().copied()))
    }

    pub(crate) fn may_meet(self, other: Self) -> bool {
        self == Self::ALL || self.0 & other.0 != 0
    }
}

/// Where one event is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Posting {
    pub(crate) seq: Seq,
    pub(crate) record: u64,
    /// Where its entry starts in the record.
    pub(crate) offset: usize,
    /// Its place among the entry's events.
    pub(crate) ordinal: usize,
    pub(crate) slots: Slots,
    /// Whether the index holds a copy of it.
    pub(crate) copied: bool,
}

/// Postings in order, each stored as its difference from the one before.
#[derive(Default)]
pub(super) struct List {
    pub(super) last_seq: Seq,
    last_record: u64,
    pub(super) bytes: Vec<u8>,
}

impl List {
    pub(super) fn push(&mut self, posting: Posting) {
        if posting.seq > self.last_seq {
            let (seq, record) = (posting.seq - self.last_seq, posting.record - self.last_record);
            encode(Posting { seq, record, ..posting }, &mut self.bytes);
            (self.last_seq, self.last_record) = (posting.seq, posting.record);
        }
    }

    pub(super) fn read(mut bytes: &[u8]) -> Option<Vec<Posting>> {
        let (mut postings, mut last) = (Vec::new(), Posting::default());
        while !bytes.is_empty() {
            let (step, length): (Posting, _) = bincode::decode_from_slice(bytes, standard()).ok()?;
            last = Posting { seq: last.seq + step.seq, record: last.record + step.record, ..step };
            postings.push(last);
            bytes = &bytes[length..];
        }
        Some(postings)
    }
}

pub(super) fn encode(value: impl Encode, bytes: &mut Vec<u8>) {
    bincode::encode_into_std_write(value, bytes, standard()).expect("it is plain data");
}
