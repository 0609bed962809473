// Package hapi has as much of Tiller's gRPC service as the stand-ins use.
package hapi

import "github.com/golang/protobuf/proto"

const (
	Service       = "/hapi.services.tiller.ReleaseService/"
	VersionHeader = "x-helm-api-client"
	MaxMessage    = 20 << 20
)

type Chart struct {
	Metadata  *Metadata `protobuf:"bytes,1,opt,proto3"`
	Templates []*File   `protobuf:"bytes,2,rep,proto3"`
	Values    *Config   `protobuf:"bytes,4,opt,proto3"`
}

type Metadata struct {
	Name        string `protobuf:"bytes,1,opt,proto3"`
	Version     string `protobuf:"bytes,4,opt,proto3"`
	Description string `protobuf:"bytes,5,opt,proto3"`
}

type File struct {
	Name string `protobuf:"bytes,1,opt,proto3"`
	Data []byte `protobuf:"bytes,2,opt,proto3"`
}

type Config struct {
	Raw string `protobuf:"bytes,1,opt,proto3"`
}

type Release struct {
	Name      string  `protobuf:"bytes,1,opt,proto3"`
	Info      *Info   `protobuf:"bytes,2,opt,proto3"`
	Chart     *Chart  `protobuf:"bytes,3,opt,proto3"`
	Config    *Config `protobuf:"bytes,4,opt,proto3"`
	Manifest  string  `protobuf:"bytes,5,opt,proto3"`
	Hooks     []*Hook `protobuf:"bytes,6,rep,proto3"`
	Version   int32   `protobuf:"varint,7,opt,proto3"`
	Namespace string  `protobuf:"bytes,8,opt,proto3"`
}

type Hook struct {
	Manifest string `protobuf:"bytes,4,opt,proto3"`
}

type Info struct {
	Status        *Status `protobuf:"bytes,1,opt,proto3"`
	FirstDeployed *Time   `protobuf:"bytes,2,opt,proto3"`
	Description   string  `protobuf:"bytes,5,opt,proto3"`
}

type Time struct {
	Seconds int64 `protobuf:"varint,1,opt,proto3"`
	Nanos   int32 `protobuf:"varint,2,opt,proto3"`
}

type Status struct {
	Code      int32  `protobuf:"varint,1,opt,proto3"`
	Resources string `protobuf:"bytes,3,opt,proto3"`
	Notes     string `protobuf:"bytes,4,opt,proto3"`
}

type InstallRequest struct {
	Chart  *Chart  `protobuf:"bytes,1,opt,proto3"`
	Values *Config `protobuf:"bytes,2,opt,proto3"`
	DryRun bool    `protobuf:"varint,3,opt,proto3"`
	Name   string  `protobuf:"bytes,4,opt,proto3"`
}

type UpdateRequest struct {
	Name   string  `protobuf:"bytes,1,opt,proto3"`
	Chart  *Chart  `protobuf:"bytes,2,opt,proto3"`
	Values *Config `protobuf:"bytes,3,opt,proto3"`
	DryRun bool    `protobuf:"varint,4,opt,proto3"`
	Force  bool    `protobuf:"varint,11,opt,proto3"`
}

type RollbackRequest struct {
	Name   string `protobuf:"bytes,1,opt,proto3"`
	DryRun bool   `protobuf:"varint,2,opt,proto3"`
}

type NameRequest struct {
	Name    string `protobuf:"bytes,1,opt,proto3"`
	Version int32  `protobuf:"varint,2,opt,proto3"`
}

type ListRequest struct {
	Limit int64 `protobuf:"varint,1,opt,proto3"`
}

type Empty struct {
}

type ReleaseReply struct {
	Release *Release `protobuf:"bytes,1,opt,proto3"`
}

type TestReply struct {
	Msg    string `protobuf:"bytes,1,opt,proto3"`
	Status int32  `protobuf:"varint,2,opt,proto3"`
}

type HistoryReply struct {
	Releases []*Release `protobuf:"bytes,1,rep,proto3"`
}

type ListReply struct {
	Count    int64      `protobuf:"varint,1,opt,proto3"`
	Releases []*Release `protobuf:"bytes,4,rep,proto3"`
}

type StatusReply struct {
	Name      string `protobuf:"bytes,1,opt,proto3"`
	Info      *Info  `protobuf:"bytes,2,opt,proto3"`
	Namespace string `protobuf:"bytes,3,opt,proto3"`
}

type VersionReply struct {
	Version *Version `protobuf:"bytes,1,opt,proto3"`
}

type Version struct {
	SemVer string `protobuf:"bytes,1,opt,proto3"`
}

// The protobuf library wants three methods of each message.
func (m *Chart) Reset()                   { *m = Chart{} }
func (m *Chart) String() string           { return proto.CompactTextString(m) }
func (*Chart) ProtoMessage()              {}
func (m *Metadata) Reset()                { *m = Metadata{} }
func (m *Metadata) String() string        { return proto.CompactTextString(m) }
func (*Metadata) ProtoMessage()           {}
func (m *File) Reset()                    { *m = File{} }
func (m *File) String() string            { return proto.CompactTextString(m) }
func (*File) ProtoMessage()               {}
func (m *Config) Reset()                  { *m = Config{} }
func (m *Config) String() string          { return proto.CompactTextString(m) }
func (*Config) ProtoMessage()             {}
func (m *Release) Reset()                 { *m = Release{} }
func (m *Release) String() string         { return proto.CompactTextString(m) }
func (*Release) ProtoMessage()            {}
func (m *Hook) Reset()                    { *m = Hook{} }
func (m *Hook) String() string            { return proto.CompactTextString(m) }
func (*Hook) ProtoMessage()               {}
func (m *Info) Reset()                    { *m = Info{} }
func (m *Info) String() string            { return proto.CompactTextString(m) }
func (*Info) ProtoMessage()               {}
func (m *Status) Reset()                  { *m = Status{} }
func (m *Status) String() string          { return proto.CompactTextString(m) }
func (*Status) ProtoMessage()             {}
func (m *InstallRequest) Reset()          { *m = InstallRequest{} }
func (m *InstallRequest) String() string  { return proto.CompactTextString(m) }
func (*InstallRequest) ProtoMessage()     {}
func (m *UpdateRequest) Reset()           { *m = UpdateRequest{} }
func (m *UpdateRequest) String() string   { return proto.CompactTextString(m) }
func (*UpdateRequest) ProtoMessage()      {}
func (m *RollbackRequest) Reset()         { *m = RollbackRequest{} }
func (m *RollbackRequest) String() string { return proto.CompactTextString(m) }
func (*RollbackRequest) ProtoMessage()    {}
func (m *NameRequest) Reset()             { *m = NameRequest{} }
func (m *NameRequest) String() string     { return proto.CompactTextString(m) }
func (*NameRequest) ProtoMessage()        {}
func (m *Empty) Reset()                   { *m = Empty{} }
func (m *Empty) String() string           { return proto.CompactTextString(m) }
func (*Empty) ProtoMessage()              {}
func (m *ReleaseReply) Reset()            { *m = ReleaseReply{} }
func (m *ReleaseReply) String() string    { return proto.CompactTextString(m) }
func (*ReleaseReply) ProtoMessage()       {}
func (m *TestReply) Reset()               { *m = TestReply{} }
func (m *TestReply) String() string       { return proto.CompactTextString(m) }
func (*TestReply) ProtoMessage()          {}
func (m *HistoryReply) Reset()            { *m = HistoryReply{} }
func (m *HistoryReply) String() string    { return proto.CompactTextString(m) }
func (*HistoryReply) ProtoMessage()       {}
func (m *ListReply) Reset()               { *m = ListReply{} }
func (m *ListReply) String() string       { return proto.CompactTextString(m) }
func (*ListReply) ProtoMessage()          {}
func (m *StatusReply) Reset()             { *m = StatusReply{} }
func (m *StatusReply) String() string     { return proto.CompactTextString(m) }
func (*StatusReply) ProtoMessage()        {}
func (m *VersionReply) Reset()            { *m = VersionReply{} }
func (m *VersionReply) String() string    { return proto.CompactTextString(m) }
func (*VersionReply) ProtoMessage()       {}
func (m *Version) Reset()                 { *m = Version{} }
func (m *Version) String() string         { return proto.CompactTextString(m) }
func (*Version) ProtoMessage()            {}
func (m *Time) Reset()                    { *m = Time{} }
func (m *Time) String() string            { return proto.CompactTextString(m) }
func (*Time) ProtoMessage()               {}
func (m *ListRequest) Reset()             { *m = ListRequest{} }
func (m *ListRequest) String() string     { return proto.CompactTextString(m) }
func (*ListRequest) ProtoMessage()        {}
