//! Three nodes on a stream that loses, delays and repeats what they send. Any of them tries for the lead at any
//! time, and a leader does not learn that it was replaced, so only the fence keeps them safe.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use gpuledger_schema::Name;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::*;
use crate::cluster::replica::{Link, Progress, Replica, Stream, Unreachable};

struct Network {
    random: Rng,
    is_faulty: bool,
    messages: Vec<Bytes>,
    /// Messages that are still on their way, with their fences.
    delayed: Vec<(u64, Bytes)>,
}

impl Network {
    fn store(&mut self, after: u64, message: &Bytes) -> bool {
        let passes = after == self.messages.len() as u64;
        self.messages.extend(passes.then(|| message.clone()));
        passes
    }

    /// Delivers some of the delayed messages, and picks the fault of the next call: 0 to 2, or none.
    fn fault(&mut self) -> u8 {
        while !self.delayed.is_empty() && self.random.u8(..3) == 0 {
            let (after, message) = self.delayed.swap_remove(self.random.usize(..self.delayed.len()));
            self.store(after, &message);
        }
        if self.is_faulty && self.random.u16(..2000) == 0 {
            self.messages.push("stray".into());
        }
        if self.is_faulty { self.random.u8(..12) } else { u8::MAX }
    }
}

#[derive(Clone)]
struct FaultyStream(Arc<Mutex<Network>>);

impl FaultyStream {
    /// It holds a new ledger, and has no faults yet.
    fn new(random: Rng) -> Self {
        let network = Network { random, is_faulty: false, messages: Vec::new(), delayed: Vec::new() };
        let stream = Self(Arc::new(Mutex::new(network)));
        let mut link = Link { stream, ledger: LEDGER, nonce: 0, position: Arc::default() };
        assert!(link.send(Head::default(), &[first_record()], false));
        link.stream
    }
}

impl Stream for FaultyStream {
    fn publish(&mut self, after: u64, message: &Bytes) -> bool {
        let mut network = self.0.lock();
        match network.fault() {
            0 => {}
            1 => drop(network.store(after, message)),
            2 => network.delayed.push((after, message.clone())),
            _ => return network.store(after, message),
        }
        false
    }

    fn read(&mut self, after: u64, most: u64) -> Result<Vec<Bytes>, Unreachable> {
        let mut network = self.0.lock();
        match network.fault() {
            0 | 1 => Err(Unreachable),
            // As from a server that is behind.
            2 => Ok(Vec::new()),
            _ => Ok(network.messages.iter().skip(after as usize).take(most as usize).cloned().collect()),
        }
    }

    fn part_bytes(&self) -> usize {
        6000
    }
}

struct Member {
    replica: Replica<FaultyStream>,
    process: Process,
    folder: TempDir,
}

impl Member {
    fn start(folder: TempDir, stream: &FaultyStream, random: &mut Rng) -> Self {
        let process = Process::start(folder.path());
        let mut replica = Replica::new(stream.clone(), process.node.store.clone(), LEDGER, random.u64(..));
        let end = stream.0.lock().messages.len() as u64;
        while replica.seek(end).is_err() {}
        Self { replica, process, folder }
    }

    fn follow(&mut self, most: u64) -> Progress {
        self.replica.follow(&self.process.node, &mut self.process.ids, most).unwrap()
    }
}

#[test]
fn acknowledged_means_stored_once_in_a_cluster() {
    each_seed(|mut random| {
        let stream = FaultyStream::new(random.fork());
        stream.0.lock().is_faulty = true;

        let empty = || tempfile::tempdir().unwrap();
        let mut members: Vec<_> = (0..3).map(|_| Member::start(empty(), &stream, &mut random)).collect();
        let (mut clients, mut clocks, mut terms) = (Clients::default(), [START; 3], 0);
        for _ in 0..4000 {
            let index = random.usize(..3);
            step_clock(&mut clocks[index], &mut random);
            let (member, clock) = (&mut members[index], clocks[index]);
            if random.u16(..400) == 0 {
                let Member { folder, replica, process } = members.remove(index);
                drop((replica, process));
                let folder = if random.u8(..4) == 0 { empty() } else { folder };
                members.insert(index, Member::start(folder, &stream, &mut random));
            } else if member.process.writer.is_some() {
                member.process.write(&mut random, clock, &mut clients, &mut member.replica);
            } else if random.u8(..60) > 0 {
                member.follow(random.u64(1..8));
            } else if member.replica.take_over(&member.process.node, &Name::constant("node"), clock).is_ok() {
                member.process.lead(clock);
                terms += 1;
            }
        }

        stream.0.lock().is_faulty = false;
        stream.0.lock().delayed.clear();
        members.iter_mut().for_each(|member| while member.follow(32) == Progress::Moved {});
        assert!(terms > 5, "the run proved too little");
        for Member { process, .. } in &members {
            assert_eq!(process.node.store.head(), members[0].process.node.store.head());
            clients.check(&process.node);
        }
    });
}

#[test]
fn a_replaced_leader_cannot_give_even_an_answer_that_records_nothing() {
    let mut random = Rng::with_seed(0);
    let stream = FaultyStream::new(random.fork());
    let [mut replaced, mut leader] = [(); 2].map(|()| {
        let mut member = Member::start(tempfile::tempdir().unwrap(), &stream, &mut random);
        member.follow(32);
        member.replica.take_over(&member.process.node, &Name::constant("node"), START).unwrap();
        member
    });
    assert!(commit(&replaced.process.node, &mut replaced.replica, Group::default()).is_err());
    assert!(commit(&leader.process.node, &mut leader.replica, Group::default()).is_ok());
}
