//! Buffers that pass from one daemon to another, and not through the program.

use std::ptr::null;

use ferricl_integration_tests::{Daemon, Running, Transport, platform, rerun_as, role};
use ferricl_net::connect::channel;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::parcels_client::ParcelsClient;
use ferricl_proto::v1::{self, ExpectRequest, Parcel, SendRequest};
use opencl_sys as cl;
use tonic::metadata::MetadataValue;
use tonic::{Code, Request};

use crate::calls::{NULL, Object, buffer, contents, noise, source, target, wait};
use crate::grpc::{self, Session};
use crate::relay::Relay;
use crate::{go_on, pause, serve};

/// More than two parcels.
const SIZE: usize = 9 << 20;

/// A daemon's address as it prints it.
fn without_token(address: &str) -> String {
    format!("ferricl://{}", address.split_once('@').unwrap().1)
}

/// In a child: puts a buffer and an image on the first device, and pauses around each time that it takes them to another.
fn pass_along(device_type: u64) {
    let devices = platform().get_devices(device_type).unwrap();
    let context = create!(clCreateContext(null(), 2, devices.as_ptr(), None, NULL)).unwrap();
    let [first, second] = [0, 1].map(|index| create!(clCreateCommandQueue(context, devices[index], 0)).unwrap());
    let (want, size) = (noise(SIZE), [1536_usize, 1536, 1]);
    let bytes = buffer(context, 0, &want);
    let format = cl::cl_image_format { image_channel_order: cl::CL_RGBA, image_channel_data_type: cl::CL_UNORM_INT8 };
    let mut objects: Vec<Object> = vec![bytes];
    if device_type == cl::CL_DEVICE_TYPE_CPU {
        let flags = cl::CL_MEM_COPY_HOST_PTR;
        objects.push(
            create!(clCreateImage2D(context, flags, source(&format).cast(), size[0], size[1], 0, source(&*want)))
                .unwrap(),
        );
    }
    let count = objects.len().try_into().unwrap();
    for queue in [first, second, second, first] {
        assert_eq!(wait(enqueue!(clEnqueueMigrateMemObjects(queue, count, objects.as_ptr(), 0)).unwrap()), 0);
        pause();
    }
    assert!(contents(second, bytes) == want);
    if let Some(&image) = objects.get(1) {
        let (mut seen, origin) = (vec![0_u8; SIZE], [0_usize; 3]);
        enqueue!(clEnqueueReadImage(second, image, 1, origin.as_ptr(), size.as_ptr(), 0, 0, target(&mut *seen)))
            .unwrap();
        assert!(seen == want);
    }
}

/// How many whole buffers cross the client's links, and how many pass `between`, in each of the child's three moves.
fn buffers_moved(daemons: &[&Daemon], between: &Relay) -> Vec<[usize; 2]> {
    let relays: Vec<_> = daemons.iter().map(|_| Relay::new()).collect();
    let addresses: Vec<_> = relays.iter().zip(daemons).map(|(relay, daemon)| relay.lead_to(&daemon.address)).collect();
    let mut client = Running::start(rerun_as("client", &addresses.join(",")).env("FERRICL_PACKING", "never"));
    let counts = [(); 4].map(|()| {
        client.line("paused");
        let take = |relay: &Relay| std::mem::take(&mut relay.state().bytes);
        let counts = [relays.iter().map(take).sum(), take(between)];
        go_on(&mut client);
        // A few kilobytes of commands may cross, and no more.
        counts.map(|bytes: usize| if bytes < SIZE { bytes >> 16 } else { bytes / SIZE })
    });
    client.expect_success();
    counts[1..].into()
}

#[test]
fn bytes_go_straight_to_an_allowed_peer_and_only_once() {
    if role().is_some() {
        return pass_along(cl::CL_DEVICE_TYPE_CPU);
    }
    let (to, between) = (serve(Transport::Tls, &[]), Relay::new());
    let from = serve(Transport::Tcp, &["--peer", &without_token(&between.lead_to(&to.address))]);
    assert_eq!(buffers_moved(&[&from, &to], &between), [[0, 2], [0, 0], [0, 0]]);
}

#[test]
fn bytes_go_through_the_program_when_the_target_is_not_a_peer() {
    if role().is_some() {
        return pass_along(cl::CL_DEVICE_TYPE_CPU);
    }
    let ([to, other], between) = ([(); 2].map(|()| serve(Transport::Tcp, &[])), Relay::new());
    for options in [&[][..], &["--peer", &between.lead_to(&other.address)]] {
        assert_eq!(buffers_moved(&[&serve(Transport::Tcp, options), &to], &between), [[4, 0], [0, 0], [0, 0]]);
    }
}

#[test]
fn bytes_pass_between_one_daemons_devices_without_leaving_it() {
    if role().is_some() {
        return pass_along(cl::CL_DEVICE_TYPE_ALL);
    }
    assert_eq!(buffers_moved(&[&serve(Transport::Tcp, &[])], &Relay::new()), [[0, 0]; 3]);
}

#[tokio::test]
async fn a_ticket_admits_one_delivery_for_the_user_that_expects_it() {
    let daemon = serve(Transport::Tls, &[]);
    let stranger = ferricl_net::address::Address::parse_peer(&without_token(&daemon.address)).unwrap();
    let [mut owner, mut peer] =
        [daemon.address.parse().unwrap(), stranger].map(|it| ParcelsClient::new(channel(&it, |_| ())));
    let (ticket, deliverer) = (bytes::Bytes::from(vec![9; 16]), peer.clone());
    let deliver = async || {
        let mut request = Request::new(Parcel { contents: vec![1, 2, 3, 4].into() });
        request.metadata_mut().insert_bin("ferricl-ticket-bin", MetadataValue::from_bytes(&ticket));
        deliverer.clone().deliver(request).await.err().map(|status| status.code())
    };
    let expect = ExpectRequest { ticket: ticket.clone(), size: 4 };
    assert_eq!(deliver().await, Some(Code::Unauthenticated));
    assert_eq!(peer.expect(expect.clone()).await.unwrap_err().code(), Code::Unauthenticated);
    owner.expect(expect).await.unwrap();
    assert_eq!([deliver().await, deliver().await], [None, Some(Code::Unauthenticated)]);

    let unpack = async |address: &str| {
        let mut client = ferricl_net::connect::connect(&address.parse().unwrap(), grpc::PATIENCE).await.unwrap().client;
        let mut session = Session::open(&mut client).await;
        let write = v1::Write { target: grpc::range(1, 0, 4), parcel: ticket.clone(), ..Default::default() };
        session.send([grpc::buffer(1, 4), grpc::enqueue(1, Operation::Write(write)), grpc::read(2, 1, 0, 4)]).await;
        session.completion(2).await.unwrap();
        session.data
    };
    let another = format!("unix:{}", daemon.runtime_dir().join("compute.sock").display());
    assert_eq!(
        [unpack(&another).await, unpack(&daemon.address).await, unpack(&daemon.address).await],
        [[0; 4], [1, 2, 3, 4], [0; 4]]
    );
    let send = SendRequest { ticket: ticket.clone(), server_id: String::new() };
    assert_eq!(owner.send(send).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn a_user_cannot_fill_the_daemon_with_parcels() {
    let daemon = serve(Transport::Tls, &[]);
    let mut owner = ParcelsClient::new(channel(&daemon.address.parse().unwrap(), |_| ()));
    let mut expect = async |ticket: u8, size| {
        owner.expect(ExpectRequest { ticket: vec![ticket; 16].into(), size }).await.err().map(|status| status.code())
    };
    assert_eq!(expect(0, (4 << 20) + 1).await, Some(Code::InvalidArgument));
    for ticket in 0..=16 {
        assert_eq!(expect(ticket, 4 << 20).await, (ticket == 16).then_some(Code::ResourceExhausted));
    }
}
