package activities

// Workflows call activities through these handles. Each string is stored in the histories
// of open workflows, so it must stay as it is when a handle or a method is renamed.

// Reads, which run as local activities.
var (
	HasSearchAttributes    = defineRead("HasSearchAttributes", (*Activities).HasSearchAttributes)
	InspectAttach          = defineRead("InspectAttach", limitAttemptsWithoutResponse((*Activities).InspectAttach))
	InspectDetach          = defineRead("InspectDetach", limitAttemptsWithoutResponse((*Activities).InspectDetach))
	InspectMove            = defineRead("InspectMove", limitAttemptsWithoutResponse((*Activities).InspectMove))
	InspectDestroy         = defineRead("InspectDestroy", limitAttemptsWithoutResponse((*Activities).InspectDestroy))
	InspectReplace         = defineRead("InspectReplace", limitAttemptsWithoutResponse((*Activities).InspectReplace))
	GetAccount             = defineRead("GetAccount", limitAttemptsWithoutResponse((*Activities).GetAccount))
	ListSpareDevices       = defineRead("ListSpareDevices", (*Activities).ListSpareDevices)
	CheckNoOtherVolumes    = defineRead("CheckNoOtherVolumes", withoutResult((*Activities).CheckNoOtherVolumes))
	FindLaunchedServers    = defineRead("FindLaunchedServers", (*Activities).FindLaunchedServers)
	InspectRecord          = defineRead("InspectRecord", (*Activities).InspectRecord)
	ListRemainingResources = defineRead("ListRemainingResources", (*Activities).ListRemainingResources)
	CompareWithBaseline    = defineRead("CompareWithBaseline", limitAttemptsWithoutResponse((*Activities).CompareWithBaseline))
	FindNewRoots           = defineRead("FindNewRoots", (*Activities).FindNewRoots)
	FindSnapshot           = defineRead("FindSnapshot", (*Activities).FindSnapshot)
)

// Waits, and reads that may take long.
var (
	AwaitServer          = defineWait("AwaitServer", withoutResult((*Activities).AwaitServer))
	AwaitStable          = defineWait("AwaitCalm", withoutResult((*Activities).AwaitStable))
	AwaitVisible         = defineWait("AwaitVisible", (*Activities).AwaitVisible)
	AwaitAttached        = defineWait("AwaitAttached", (*Activities).AwaitAttached)
	AwaitDetached        = defineWait("AwaitDetached", withoutResult((*Activities).AwaitDetached))
	AwaitVolumeReady     = defineWait("AwaitVolumeReady", withoutResult((*Activities).AwaitVolumeReady))
	AwaitVolumeDeleted   = defineWait("AwaitVolumeDeleted", withoutResult((*Activities).AwaitVolumeDeleted))
	AwaitSnapshot        = defineWait("AwaitSnapshot", withoutResult((*Activities).AwaitSnapshot))
	AwaitRoot            = defineWait("AwaitRoot", withoutResult((*Activities).AwaitRoot))
	AwaitInterface       = defineWait("AwaitInterface", withoutResult((*Activities).AwaitInterface))
	AwaitMembership      = defineWait("AwaitMembership", withoutResult((*Activities).AwaitMembership))
	AwaitGuest           = defineWait("AwaitGuest", withoutResult((*Activities).AwaitGuest))
	AwaitBoot            = defineWait("AwaitBoot", limitAttemptsWithoutResponse(withoutResult((*Activities).AwaitBoot)))
	AwaitHealth          = defineWait("AwaitHealth", withoutResult((*Activities).AwaitHealth))
	InspectGuest         = defineWait("InspectGuest", (*Activities).InspectGuest)
	ListFleet            = defineWait("ListFleet", limitAttemptsWithoutResponse((*Activities).ListFleet))
	ListEarlierChildren  = defineWait("ListEarlierChildren", (*Activities).ListEarlierChildren)
	AwaitOperation       = defineWait("AwaitOperation", (*Activities).AwaitOperation)
	DiagnoseCloud        = defineWait("Examine", (*Activities).DiagnoseCloud)
	ReadAttachment       = defineWait("ReadAttachment", limitAttemptsWithoutResponse((*Activities).ReadAttachment))
	ListOrPruneSnapshots = defineWait("KeepSnapshots", limitAttemptsWithoutResponse((*Activities).ListOrPruneSnapshots))
)

// Changes to a cloud.
var (
	StartServer            = defineChange("Start", withoutResult((*Activities).StartServer))
	StopServer             = defineChange("StopServer", withoutResult((*Activities).StopServer))
	DeleteServer           = defineChange("DeleteServer", withoutResult((*Activities).DeleteServer))
	ProtectServer          = defineChange("ProtectServer", withoutResult((*Activities).ProtectServer))
	RenameServer           = defineChange("RenameServer", withoutResult((*Activities).RenameServer))
	RemoveRecord           = defineChange("RemoveRecord", withoutResult((*Activities).RemoveRecord))
	WriteRecord            = defineChange("WriteRecord", withoutResult((*Activities).WriteRecord))
	RecordCommit           = defineChange("RecordCommit", withoutResult((*Activities).RecordCommit))
	SetMetadata            = defineChange("SetMetadata", withoutResult((*Activities).SetMetadata))
	RestoreMetadata        = defineChange("RestoreMetadata", withoutResult((*Activities).RestoreMetadata))
	RemoveMetadataBackups  = defineChange("RemoveMetadataBackups", withoutResult((*Activities).RemoveMetadataBackups))
	TagRootImage           = defineChange("TagRootImage", withoutResult((*Activities).TagRootImage))
	SetDeleteFlag          = defineChange("SetDeleteFlag", withoutResult((*Activities).SetDeleteFlag))
	DeleteVolume           = defineChange("DeleteVolume", withoutResult((*Activities).DeleteVolume))
	SetSnapshotExpiry      = defineChange("SetSnapshotExpiry", withoutResult((*Activities).SetSnapshotExpiry))
	MoveAddress            = defineChange("MoveAddress", withoutResult((*Activities).MoveAddress))
	ChangeInterface        = defineChange("ChangeInterface", withoutResult((*Activities).ChangeInterface))
	SetInterfaceDeleteFlag = defineChange("SetInterfaceDeleteFlag", withoutResult((*Activities).SetInterfaceDeleteFlag))
	ChangeMembership       = defineChange("ChangeMembership", withoutResult((*Activities).ChangeMembership))
	LaunchServer           = defineChange("LaunchServer", (*Activities).LaunchServer)
	AttachVolume           = defineChange("AttachVolume", (*Activities).AttachVolume)
	DetachVolume           = defineChange("DetachVolume", (*Activities).DetachVolume)
	CreateSnapshot         = defineChange("CreateSnapshot", (*Activities).CreateSnapshot)
	CreateRoot             = defineChange("CreateRoot", (*Activities).CreateRoot)
	ReimageServer          = defineChange("Reimage", (*Activities).ReimageServer)
)

// Changes inside a guest.
var (
	ReleaseVolumes = defineGuestChange("ReleaseVolumes", (*Activities).ReleaseVolumes)
	MountVolumes   = defineGuestChange("MountVolumes", (*Activities).MountVolumes)
	RunHook        = defineGuestChange("RunHook", (*Activities).RunHook)
)
