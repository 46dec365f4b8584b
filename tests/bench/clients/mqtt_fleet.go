// Both ends of a fleet of MQTT devices, cheap enough that the proxy between them sets the pace.
//
//	mqtt_fleet broker PORT MAX_QOS
//	mqtt_fleet devices PORT COUNT PROTOCOL_LEVEL [CA_FILE]
//
// The devices print a line of JSON each time that the last of them has come online.
package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

// First bytes, with the flags that are used here.
const (
	connect, connack      = 0x10, 0x20
	publish0, publish1    = 0x30, 0x32
	puback                = 0x40
	subscribe, suback     = 0x82, 0x90
	unsubscribe, unsuback = 0xa2, 0xb0
	pingreq, pingresp     = 0xc0, 0xd0
)

const (
	host       = "127.0.0.1"
	retryAfter = time.Second // with no jitter and no back-off, which is the worst for a server
	patience   = 10 * time.Second
	keepAlive  = 60 * time.Second
)

func packet(first byte, fields ...[]byte) []byte {
	body := bytes.Join(fields, nil)
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func short(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }

func text(value string) []byte { return append(short(len(value)), value...) }

func cutText(data []byte) (value, rest []byte) {
	end := 2 + int(binary.BigEndian.Uint16(data))
	return data[2:end], data[end:]
}

func noProperties(level byte) []byte {
	if level == 5 {
		return []byte{0}
	}
	return nil
}

// read gives a first byte of 0 once the connection has failed.
func read(from *bufio.Reader) (first byte, body []byte) {
	first, _ = from.ReadByte()
	size, err := binary.ReadUvarint(from)
	if err == nil {
		body = make([]byte, size)
		_, err = io.ReadFull(from, body)
	}
	if err != nil {
		return 0, nil
	}
	return first, body
}

// serve acknowledges everything. Like ActiveMQ, it passes mqgate's proof of which broker it is.
func serve(conn net.Conn, maxQos byte) {
	defer conn.Close()
	var properties []byte
	for from := bufio.NewReaderSize(conn, 256); ; {
		switch first, body := read(from); first {
		case connect:
			_, rest := cutText(body)
			properties = noProperties(rest[0])
			conn.Write(packet(connack, short(0), properties))
		case subscribe:
			var granted []byte
			for rest := body[2+len(properties):]; len(rest) > 0; rest = rest[1:] {
				_, rest = cutText(rest)
				granted = append(granted, min(rest[0], maxQos))
			}
			conn.Write(packet(suback, body[:2], properties, granted))
		case publish0:
			topic, payload := cutText(body)
			topic, _, _ = bytes.Cut(bytes.TrimSpace(topic), []byte("?"))
			conn.Write(packet(publish0, text(string(topic)), payload))
		case publish1:
			_, rest := cutText(body)
			conn.Write(packet(puback, rest[:2]))
		case unsubscribe:
			conn.Write(packet(unsuback, body[:2]))
		case pingreq:
			conn.Write(packet(pingresp))
		default:
			return
		}
	}
}

type fleet struct {
	address string
	count   int64
	level   byte
	tls     *tls.Config
	online  atomic.Int64
	failed  atomic.Int64 // attempts that found the port open, since the last line
}

// attempt logs in with a will, subscribes and publishes, and then idles until it is disconnected.
func (f *fleet) attempt(number int) {
	own := &net.TCPAddr{IP: net.IPv4(127, 1, byte(number/250), byte(1+number%250))}
	dialer := net.Dialer{LocalAddr: own, Deadline: time.Now().Add(patience), KeepAlive: -1}
	conn, err := dialer.Dial("tcp", f.address)
	if err != nil {
		if os.IsTimeout(err) {
			f.failed.Add(1)
		}
		return
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(patience))
	if f.tls != nil {
		conn = tls.Client(conn, f.tls)
	}
	from := bufio.NewReaderSize(conn, 64)
	ask := func(request []byte, answer byte, holds func(body []byte) bool) bool {
		conn.Write(request)
		first, body := read(from)
		return first == answer && holds(body)
	}
	name, properties := fmt.Sprintf("device-%d", number), noProperties(f.level)
	status := text("devices/" + name + "/up/status")
	const flags = 0b1110_1110 // a name, a password, a retained will of QoS 1, and a clean start
	login := packet(
		connect, text("MQTT"), []byte{f.level, flags}, short(int(keepAlive.Seconds())), properties,
		text(name), properties, status, text("offline"), text(name), text(name+"-pw"),
	)
	filters := packet(
		subscribe, short(1), properties,
		text("devices/"+name+"/down/#"), []byte{1}, text("fleet/#"), []byte{1},
	)
	report := packet(publish1, status, short(2), properties, []byte("online"))
	if !(ask(login, connack, func(body []byte) bool { return body[1] == 0 }) &&
		ask(filters, suback, func(body []byte) bool { return bytes.HasSuffix(body, []byte{1, 1}) }) &&
		ask(report, puback, func(body []byte) bool { return len(body) == 2 || body[2] < 0x80 })) {
		f.failed.Add(1)
		return
	}
	if f.online.Add(1) == f.count {
		fmt.Printf("{\"failed_attempts\": %d}\n", f.failed.Swap(0))
	}
	defer f.online.Add(-1)
	for {
		conn.SetDeadline(time.Now().Add(keepAlive))
		if _, err := from.Peek(1); !os.IsTimeout(err) {
			return
		}
		conn.SetDeadline(time.Now().Add(patience))
		if !ask(packet(pingreq), pingresp, func([]byte) bool { return true }) {
			return
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	address, number := host+":"+os.Args[2], must(strconv.Atoi(os.Args[3]))
	if os.Args[1] == "broker" {
		for listener := must(net.Listen("tcp", address)); ; {
			go serve(must(listener.Accept()), byte(number))
		}
	}
	f := &fleet{address: address, count: int64(number), level: byte(must(strconv.Atoi(os.Args[4])))}
	if len(os.Args) > 5 {
		// Without a session cache, so each handshake is a full one.
		f.tls = &tls.Config{
			ServerName: host, RootCAs: x509.NewCertPool(), CurvePreferences: []tls.CurveID{tls.X25519},
		}
		f.tls.RootCAs.AppendCertsFromPEM(must(os.ReadFile(os.Args[5])))
	}
	for each := range number {
		go func() {
			for ; ; time.Sleep(retryAfter) {
				f.attempt(each)
			}
		}()
	}
	select {}
}
