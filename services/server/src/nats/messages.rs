//! Messages as commands, and answers as messages.

use async_nats::Message;
use gpuledger_schema::{Answer, Body, Checked, Code, Problem, Refusal};

use super::Bus;
use crate::intake::{self, to_json};

/// Room in a message for its headers.
const HEADER_BYTES: usize = 128;

/// The commands of several messages, which go to the writer as one batch.
#[derive(Clone, Default)]
pub(super) struct Batch {
    commands: Vec<Result<Checked, Refusal>>,
    /// For each message, the length of its array, or None if it has a single command.
    shapes: Vec<Option<usize>>,
    bytes: usize,
}

/// The last token of the subject, which names the fabric.
pub(super) fn fabric(message: &Message) -> &str {
    message.subject.rsplit('.').next().unwrap_or_default()
}

impl Batch {
    /// Commands without an id get one from `key`.
    pub(super) async fn add(&mut self, bus: &Bus, message: &Message, key: Option<&str>) {
        let mut body = intake::parse(&bus.app, message.payload.clone()).await;
        if let Some(key) = key {
            body = body.and_then(|body| intake::identify(body, key));
        }
        let subject = fabric(message);
        let on_subject = |command: Checked| match command.fabric.as_str() {
            fabric if fabric == subject => Ok(command),
            fabric => Err(Code::InvalidCommand
                .because(format!("fabric: {fabric} differs from the subject's {subject}"))),
        };
        self.bytes += message.payload.len();
        self.shapes.push(if let Ok(Body::Batch(commands)) = &body { Some(commands.len()) } else { None });
        match body {
            Ok(Body::Batch(commands)) => self.commands.extend(commands.into_iter().map(|it| on_subject(it?))),
            Ok(Body::One(command)) => self.commands.push(on_subject(command)),
            Err(refusal) => self.commands.push(Err(refusal)),
        }
    }

    /// Whether it should go to the writer before more is added.
    pub(super) fn is_full(&self) -> bool {
        self.bytes >= 256 << 10 || self.commands.len() >= 1000
    }

    pub(super) async fn submit(self, bus: &Bus) -> Result<Answers, Refusal> {
        let answers = bus.app.ledger.submit(&bus.operator, self.commands, self.bytes).await?;
        Ok(Answers { answers, shapes: self.shapes })
    }
}

pub(super) struct Answers {
    answers: Vec<Answer>,
    shapes: Vec<Option<usize>>,
}

impl Answers {
    /// Whether any command has to be sent again.
    pub(super) fn are_incomplete(&self) -> bool {
        self.answers
            .iter()
            .any(|answer| matches!(answer, Answer::Refused(problem) if problem.code == Code::Unavailable))
    }

    /// One payload for each message.
    pub(super) async fn payloads(self, bus: &Bus) -> Vec<Vec<u8>> {
        let room = bus.client.max_payload().saturating_sub(HEADER_BYTES);
        bus.app.run(intake::lane_to_print(&self.answers), move || self.print(room)).await
    }

    fn print(mut self, room: usize) -> Vec<Vec<u8>> {
        let mut rest = self.answers.as_mut_slice();
        let payload = |&shape: &Option<usize>| {
            let own = rest.split_off_mut(..shape.unwrap_or(1)).expect("each command has an answer");
            fit(own, shape.is_some(), room)
        };
        self.shapes.iter().map(payload).collect()
    }
}

/// Prints answers, and drops detail until they fit in `room`.
fn fit(answers: &mut [Answer], as_array: bool, room: usize) -> Vec<u8> {
    let cuts: [fn(&mut Answer); 3] = [|_| {}, drop_holds, keep_outcome];
    for cut in cuts {
        answers.iter_mut().for_each(cut);
        let json = if as_array { intake::list_json(answers) } else { to_json(&answers[0]) };
        if json.len() <= room {
            return json;
        }
    }
    let detail = "the commands were decided, but their answers exceed NATS's max_payload; \
                  send them again under the same ids, in smaller batches";
    to_json(&Problem::from(Code::TooLarge.because(detail)))
}

fn drop_holds(answer: &mut Answer) {
    if let Answer::Done(reply) = answer {
        reply.truncated |= reply.holds.take().is_some() || !reply.events.is_empty();
        reply.events.clear();
    }
}

fn keep_outcome(answer: &mut Answer) {
    match answer {
        Answer::Done(reply) => {
            (reply.counters, reply.leaks, reply.truncated) = (None, None, true);
            reply.warnings.clear();
        }
        Answer::Refused(problem) => (problem.counters, problem.detail) = (None, "cut to fit NATS".into()),
    }
}
